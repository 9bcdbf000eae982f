"""The model folder: everything that inference needs, as JSON and safetensors, so opening one runs no code."""

import hashlib
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from tsr_jax.data.framing import Box, Framing
from tsr_jax.data.motion import MOVE_LEVELS
from tsr_jax.data.preprocess import Preprocessing
from tsr_jax.errors import InputError
from tsr_jax.files import read_versioned, write_atomically, write_json
from tsr_jax.inference.tensors import read_safetensors
from tsr_jax.models.backbone import Variables
from tsr_jax.models.catalog import BASELINES, DENSE, LEARNED, Architecture, Method, TrainedUpsampler

FORMAT = 1
MAX_FACTOR = 64


@dataclass(frozen=True)
class Model:
    architecture: Architecture
    vocabulary: tuple[str, ...]  # gloss i is class i + 1
    preprocessing: Preprocessing
    variables: Variables
    upsamplers: dict[Method, TrainedUpsampler] = field(default_factory=dict)  # by `Method.key`
    own: Method = DENSE  # what it predicts with unless told otherwise
    beam_width: int = 10
    trained_on: frozenset[str] = frozenset()  # fingerprints of videos, which may then never count as dev or test
    sentence_frames: int = 300  # the longest training clip; by default PHOENIX's
    move_levels: float = MOVE_LEVELS  # less change than this is rest

    @property
    def classes(self) -> int:
        return len(self.vocabulary) + 1

    def can_run(self, method: Method) -> bool:
        return method.name not in LEARNED or method.key in self.upsamplers

    def choose(self, factor: int | None = None, name: str | None = None) -> Method:
        """The method for this factor: that of this name, or else the model's own, or else any that it has learned."""
        factor = self.own.factor if factor is None else factor
        if factor == 1:
            return DENSE
        if name not in (None, *BASELINES, *LEARNED) or not 1 < factor <= MAX_FACTOR:
            raise InputError(
                f"The factor must be 1 to {MAX_FACTOR}, and the method one of {', '.join(BASELINES + LEARNED)}"
            )
        names = [name] if name else sorted(LEARNED, key=lambda learned: learned != self.own.name)
        for method in filter(self.can_run, (Method(each, factor) for each in names)):
            return method
        present = ", ".join(["1 (dense)", *(f"{n or 'any'} ({each})" for each, n in sorted(self.upsamplers))])
        raise InputError(f"This model has no {name or 'upsampler'} for factor {factor}. Its factors are: {present}")

    def class_by_gloss(self) -> dict[str, int]:
        return {gloss: index for index, gloss in enumerate(self.vocabulary, start=1)}


def _flatten(variables: Variables) -> dict[str, np.ndarray]:
    return {name: np.asarray(value, order="C") for name, value in sorted(flatten_dict(variables, sep="/").items())}


def weights_digest(variables: Variables) -> str:
    digest = hashlib.sha256()
    for name, value in _flatten(variables).items():
        digest.update(name.encode())
        digest.update(value.data)
    return digest.hexdigest()[:16]


def _describe_preprocessing(preprocessing: Preprocessing) -> dict[str, Any]:
    record = asdict(preprocessing)
    if framing := record.pop("framing"):
        record["framing"] = {"aspect": framing.aspect, "reach": framing.reach._asdict()}
    return record


def _read_preprocessing(framing: dict[str, Any] | None = None, **others: Any) -> Preprocessing:
    return Preprocessing(**others, framing=Framing(framing["aspect"], Box(**framing["reach"])) if framing else None)


def describe(model: Model) -> dict[str, Any]:
    """What `read_description` needs to rebuild the model around its weights."""
    return {
        "architecture": asdict(model.architecture),
        "preprocessing": _describe_preprocessing(model.preprocessing),
        "beam_width": model.beam_width,
        "sentence_frames": model.sentence_frames,
        "move_levels": model.move_levels,
        "vocabulary": list(model.vocabulary),
        "trained_on": sorted(model.trained_on),
    }


def read_description(record: dict[str, Any]) -> Model:
    """The model that `describe` recorded, without weights."""
    architecture = Architecture(**record["architecture"])
    preprocessing = _read_preprocessing(**record["preprocessing"])
    vocabulary, trained_on = tuple(record["vocabulary"]), frozenset(record["trained_on"])
    numbers = {name: record[name] for name in ("beam_width", "sentence_frames", "move_levels")}
    return Model(architecture, vocabulary, preprocessing, {}, trained_on=trained_on, **numbers)


def save_model(model: Model, folder: Path) -> None:
    """Weights are named by their content and `model.json` is replaced last, so a crash leaves the old model whole."""
    files = set()

    def store(name: str, variables: Variables) -> str:
        file = f"{name}-{weights_digest(variables)}.safetensors"
        files.add(file)
        write_atomically(folder / file, safetensors.numpy.save(_flatten(variables)))
        return file

    upsamplers = [
        {
            "method": method,
            "factor": factor,
            "block": block,
            "weights": store(f"{method}-x{factor}".removesuffix("-x0"), variables),
        }
        for (method, factor), (block, variables) in sorted(model.upsamplers.items())
    ]
    record = {"method": model.own.name, "factor": model.own.factor}
    record |= {"weights": store("backbone", model.variables), "upsamplers": upsamplers}
    write_json(folder / "model.json", {"format": FORMAT, **record, **describe(model)})
    for stale in folder.iterdir():
        if re.fullmatch(r".*-[0-9a-f]{16}\.safetensors(\.\w+\.partial)?", stale.name) and stale.name not in files:
            stale.unlink()


def load_model(folder: Path) -> Model:
    """Opens a model folder, or a work directory's."""
    if (folder / "model" / "model.json").is_file():
        folder = folder / "model"
    if not (folder / "model.json").is_file():
        unfinished = " Its training has not finished stage one." * (folder / "run.json").exists()
        raise InputError(f"{folder}: is not a model folder, as it has no model.json or model/model.json.{unfinished}")
    record = read_versioned(folder / "model.json", FORMAT)

    def weights(entry: dict[str, Any]) -> Variables:
        return {"batch_stats": {}, **unflatten_dict(read_safetensors(folder / Path(entry["weights"]).name), sep="/")}

    try:
        upsamplers = {
            Method(entry["method"], entry["factor"]): TrainedUpsampler(entry["block"], weights(entry))
            for entry in record["upsamplers"]
        }
        parts: dict[str, Any] = {
            "variables": weights(record),
            "upsamplers": upsamplers,
            "own": Method(record["method"], record["factor"]),
        }
        return Model(**vars(read_description(record)) | parts)
    except (KeyError, TypeError) as error:
        raise InputError(f"{folder / 'model.json'}: an entry is missing or wrong ({error})") from error
