"""The values that each setting may take."""

import difflib
import math
from collections.abc import Iterable, Mapping
from typing import Any

from tsr_jax.errors import InputError, raise_faults
from tsr_jax.limits import FPS_RANGE, MAX_FACTOR, PRECISIONS

CHOICES = {
    "precision": PRECISIONS,
    "data.fit": ("pad", "squash"),
    "data.interpolation": ("area", "bilinear", "lanczos"),
    **dict.fromkeys(("stage1.optimiser", "stage2.optimiser"), ("adam", "adamw")),
    **dict.fromkeys(("stage1.decay", "stage2.decay"), ("steps", "cosine")),
    "stage2.sampling": ("proportional", "equal", "random"),
    "stage2.loss": ("ctc", "l2"),
    "stage2.block": ("depthwise", "depthwise_relu_first", "ordinary", "ordinary_relu_first"),
}
# By the last part of the name. Every other number may be anything from zero up.
RANGES = {
    **dict.fromkeys(("batch_size", "save_every", "shapes", "min_frames", "multiple", "beam_width", "join"), (1, 4096)),
    **dict.fromkeys(("dev_share", "test_share", "stretch", "dropout", "scale", "contrast"), (0, 0.9)),
    **dict.fromkeys(("shift", "brightness"), (0, 0.5)),
    **dict.fromkeys(("max_fps", "folder_fps"), FPS_RANGE),
    "seed": (0, 2**31 - 1),
    "factor": (1, MAX_FACTOR),
    "max_factor": (2, MAX_FACTOR),
    "size": (8, 1024),
    "margin": (0, 1024),
    "fps": (0, 1000),
    "width": (2, 8192),
    "flip": (0, 1),
    "rotation": (0, 180),
    "frozen_stages": (0, 4),
    "epoch_frames": (0, 10**7),
    "gradient_share": (0.01, 1),
}


def refuse_unknown(name: str, known: Iterable[str], as_written: str) -> None:
    names = list(known)
    if name not in names:
        close = difflib.get_close_matches(name, names, n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise InputError(f"{as_written} is not a setting.{hint}")


def check_values(settings: Mapping[str, Any]) -> None:
    """Raises one error for all faults among these settings, which go by their dotted names."""
    # Imported here, so that a misspelt name is reported without the seconds that loading Flax takes.
    from tsr_jax.corpora.readers import READERS
    from tsr_jax.methods import learned_names

    choices = CHOICES | {"data.reader": tuple(READERS), "stage2.method": tuple(learned_names())}
    faults = []
    for name, value in settings.items():
        low, high = RANGES.get(name.rpartition(".")[2], (0, math.inf))
        if name in choices and value not in choices[name]:
            faults.append(f"{name} is {value!r}; choose from {', '.join(choices[name])}")
        elif isinstance(value, int | float) and not low <= value <= high:
            bounds = f"{low} or more" if high == math.inf else f"{low} to {high}"
            faults.append(f"{name} is {value}; it must be {bounds}")
    if settings["stage1.epochs"] == 0 and not settings["init"]:
        faults.append("stage1.epochs is 0, which needs a trained model to start from: --config.init=DIR")
    raise_faults("The config", faults)
