"""Loading a config, applying the flags that override it, and checking the result."""

import difflib
import inspect
import math
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from tsr_jax.defaults import default_config
from tsr_jax.errors import InputError, raise_faults
from tsr_jax.user_code import blame, load_code

CHOICES = {
    "precision": ("auto", "float32", "bfloat16"),
    "data.reader": (
        "manifest",
        "elan",
        "synthetic",
        "phoenix2014",
        "phoenix2014_si5",
        "phoenix2014t",
        "csl",
        "csl_daily",
    ),
    "data.fit": ("pad", "squash"),
    "data.interpolation": ("area", "bilinear", "lanczos"),
    **dict.fromkeys(("stage1.optimiser", "stage2.optimiser"), ("adam", "adamw")),
    **dict.fromkeys(("stage1.decay", "stage2.decay"), ("steps", "cosine")),
    "stage2.sampling": ("proportional", "equal", "random"),
    "stage2.method": ("tsrnet", "lean", "adaptive"),
    "stage2.loss": ("ctc", "l2"),
    "stage2.block": ("depthwise", "depthwise_relu_first", "ordinary", "ordinary_relu_first"),
}
# By the last part of the name. Every other number may be anything from zero up.
RANGES = {
    **dict.fromkeys(("batch_size", "save_every", "shapes", "min_frames", "multiple", "beam_width", "join"), (1, 4096)),
    **dict.fromkeys(("dev_share", "test_share", "stretch", "dropout", "scale", "contrast"), (0, 0.9)),
    **dict.fromkeys(("shift", "brightness"), (0, 0.5)),
    **dict.fromkeys(("max_fps", "folder_fps"), (0.1, 1000)),
    "seed": (0, 2**31 - 1),
    "factor": (1, 64),
    "max_factor": (2, 64),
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


@dataclass(frozen=True)
class Request:
    """A config as the user asked for it."""

    config: ConfigDict
    argument: str  # what followed --config=
    overrides: Mapping[str, str]
    bundled_name: str  # empty for a file of the user's own
    chosen: frozenset[str]  # the settings that a flag gives, or that such a file changes from the defaults

    @property
    def name(self) -> str:
        return Path(self.argument).stem

    def command(self, workdir: Path, overrides: Mapping[str, str]) -> str:
        """The shell command for this job in another directory, with further overrides."""
        flags = [f"--config.{name}={value}" for name, value in {**self.overrides, **overrides}.items()]
        return shlex.join(["tsr", f"--config={self.argument}", f"--workdir={workdir}", *flags])


def flatten(config: ConfigDict) -> dict[str, Any]:
    """The settings by dotted name, as JSON would hold them."""
    flat = {}
    for name, value in config.items():
        if isinstance(value, ConfigDict):
            flat.update({f"{name}.{inner}": leaf for inner, leaf in flatten(value).items()})
        else:
            flat[name] = list(value) if isinstance(value, tuple) else value
    return flat


def _bundled() -> dict[str, Path]:
    # An installed copy carries the configs inside the package; a checkout has them beside it.
    package = Path(__file__).parents[1]
    return {file.stem: file for folder in (package.parent, package) for file in folder.glob("configs/[!_]*.py")}


def _find(argument: str) -> Path:
    if Path(argument).is_file():
        return Path(argument)
    bundled = _bundled()
    name = argument.removeprefix("configs/").removesuffix(".py")
    if name not in bundled:
        raise InputError(f"--config={argument}: no such file, nor one of {', '.join(sorted(bundled))}")
    return bundled[name]


def _changed_from_defaults(config: ConfigDict) -> set[str]:
    defaults = flatten(default_config(config.model.base))
    return {"model.base", *(name for name, value in flatten(config).items() if value != defaults[name])}


def _parse(name: str, text: str, like: Any) -> Any:
    try:
        if isinstance(like, bool):
            return {"true": True, "false": False, "1": True, "0": False}[text.lower()]
        if isinstance(like, list):
            return tuple(int(part) for part in text.strip("()[]").split(",") if part.strip())
        return type(like)(text)
    except (KeyError, ValueError):
        kind = {bool: "true or false", list: "whole numbers, as in 10,20", int: "a whole number", float: "a number"}
        raise InputError(f"--config.{name}={text}: expected {kind[type(like)]}") from None


def load_request(argument: str, overrides: Mapping[str, str]) -> Request:
    """`argument` is a config file or the name of a bundled one; `overrides` maps dotted names to text."""
    file = _find(argument)
    get_config = load_code(file).get("get_config")
    if get_config is None:
        raise InputError(
            f"{file}: defines no get_config(). To use a manifest: --config=custom --config.data.source=FILE"
        )
    # A base model brings its own recipe, which the other flags may then change.
    takes_base = "model.base" in overrides and "base" in inspect.signature(get_config).parameters
    try:
        config = get_config(base=overrides["model.base"]) if takes_base else get_config()
        flatten(config)
    except Exception as error:
        raise blame(file, error) from error

    known = flatten(default_config())
    for name in [*flatten(config), *overrides]:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            where = f"--config.{name}" if name in overrides else f"{file}: {name}"
            raise InputError(f"{where} is not a setting." + (f" Did you mean {close[0]}?" if close else ""))
    complete = default_config()
    complete.update(config)
    complete.update_from_flattened_dict({name: _parse(name, text, known[name]) for name, text in overrides.items()})
    for name in ("data.source", "data.dir", "init", "model.code", "model.pretrained_file"):
        # The shell leaves a ~ after an equals sign alone.
        if complete[name].startswith("~"):
            complete[name] = str(Path(complete[name]).expanduser())
    _check(flatten(complete))
    if any(file.samefile(bundled) for bundled in _bundled().values()):
        return Request(complete.lock(), argument, overrides, file.stem, frozenset(overrides))
    return Request(complete.lock(), argument, overrides, "", frozenset({*overrides, *_changed_from_defaults(complete)}))


def _check(settings: dict[str, Any]) -> None:
    faults = []
    for name, value in settings.items():
        low, high = RANGES.get(name.rpartition(".")[2], (0, math.inf))
        if name in CHOICES and value not in CHOICES[name]:
            faults.append(f"{name} is {value!r}; choose from {', '.join(CHOICES[name])}")
        elif isinstance(value, int | float) and not low <= value <= high:
            faults.append(
                f"{name} is {value}; it must be " + (f"{low} or more" if high == math.inf else f"{low} to {high}")
            )
    if settings["stage1.epochs"] == 0 and not settings["init"]:
        faults.append("stage1.epochs is 0, which needs a trained model to start from: --config.init=DIR")
    raise_faults("The config", faults)
