"""The model folder: everything that inference needs, as JSON and safetensors, so opening one runs no code."""

import hashlib
import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from tsr_jax.corpora.history import History, read_history
from tsr_jax.errors import InputError
from tsr_jax.files import read_json, read_versioned, resolved, write_atomically, write_json
from tsr_jax.methods import BASE_MODEL, METHODS, Method, WeightsKey
from tsr_jax.models.base_model import Variables
from tsr_jax.models.catalog import Architecture
from tsr_jax.saved.model import SavedModel, TrainedUpsampler
from tsr_jax.saved.tensors import read_safetensors
from tsr_jax.video.framing import Box, Framing
from tsr_jax.video.preprocess import Preprocessing

# Format 3 is laid out as format 2. The releases before it would take a method that they lack for `nearest`.
FORMAT = 3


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
    if not framing:
        return Preprocessing(**others)
    return Preprocessing(**others, framing=Framing(framing["aspect"], Box(**framing["reach"])))


def describe(model: SavedModel) -> dict[str, Any]:
    """What `read_description` needs to rebuild the model around its weights."""
    return {
        "architecture": asdict(model.architecture),
        "preprocessing": _describe_preprocessing(model.preprocessing),
        "beam_width": model.beam_width,
        "sentence_frames": model.sentence_frames,
        "move_levels": model.move_levels,
        "vocabulary": list(model.vocabulary),
        "join": model.join,
        "history": model.history.describe(),
    }


def read_description(record: dict[str, Any]) -> SavedModel:
    """The model that `describe` recorded, without weights."""
    architecture = Architecture(**record["architecture"])
    preprocessing = _read_preprocessing(**record["preprocessing"])
    numbers = {name: record[name] for name in ("beam_width", "sentence_frames", "move_levels", "join")}
    history = read_history(record["history"])
    return SavedModel(architecture, tuple(record["vocabulary"]), preprocessing, {}, history=history, **numbers)


def upgrade_description(description: dict[str, Any], run: dict[str, Any]) -> dict[str, Any]:
    """Format 1's description as format 2's. `run` is the `run.json` of that same model, or empty."""
    # Only the paper's configs and `import` squash frames, and only they read single sentences by default.
    join = 1 if description["preprocessing"]["fit"] == "squash" else 2
    if run and run["settings"]["stage1.epochs"]:
        join = min(run["settings"]["stage1.join"], run["settings"]["stage1.batch_size"])
    digests = {clip["video"]: clip["split"] for clip in run.get("corpus", {}).values()}
    digests |= dict.fromkeys(description["trained_on"], "train")
    architecture = Architecture(**description["architecture"])
    architecture = replace(architecture, long_even_convolutions=not architecture.is_built_in)
    history = History(digests=digests).describe()
    return description | {"join": join, "history": history, "architecture": asdict(architecture)}


def save_model(model: SavedModel, folder: Path) -> None:
    """Weights are named by their content and `model.json` is replaced last, so a crash leaves the old model whole."""
    files = set()

    def store(name: str, variables: Variables) -> str:
        file = f"{name}-{weights_digest(variables)}.safetensors"
        files.add(file)
        write_atomically(folder / file, safetensors.numpy.save(_flatten(variables)))
        return file

    upsamplers = []
    for key, trained in sorted(model.upsamplers.items()):
        name, factor = key.as_stored()
        file = store(key.file_stem, trained.variables)
        upsamplers.append({"method": name, "factor": factor, "block": trained.block, "weights": file})
    record = {
        "method": model.own.name,
        "factor": model.own.factor,
        "weights": store("backbone", model.variables),
        "upsamplers": upsamplers,
    }
    write_json(folder / "model.json", {"format": FORMAT, **record, **describe(model)})
    for stale in folder.iterdir():
        if re.fullmatch(r".*-[0-9a-f]{16}\.safetensors(\.\w+\.partial)?", stale.name) and stale.name not in files:
            stale.unlink()


def load_model(folder: Path) -> SavedModel:
    """Opens a model folder, or a work directory's."""
    folder = _model_folder(folder)
    file = folder / "model.json"
    record = read_versioned(file, FORMAT)

    def weights(entry: dict[str, Any]) -> Variables:
        flat = read_safetensors(folder / Path(entry["weights"]).name)
        return {"batch_stats": {}, **unflatten_dict(flat, sep="/")}

    try:
        if record["format"] == 1:
            record = upgrade_description(record, _first_format_run(folder, record))
        for entry in [record, *record["upsamplers"]]:
            if entry["method"] not in METHODS:
                raise InputError(f"{file}: this release has no method {entry['method']!r}. Upgrade tsr_jax")
        upsamplers = {_key(entry): TrainedUpsampler(entry["block"], weights(entry)) for entry in record["upsamplers"]}
        own = Method(record["method"], record["factor"])
        return replace(read_description(record), variables=weights(record), upsamplers=upsamplers, own=own)
    except (KeyError, TypeError) as error:
        raise InputError(f"{file}: an entry is missing or wrong ({error})") from error


def _model_folder(folder: Path) -> Path:
    for candidate in (folder / "model", folder):
        if (candidate / "model.json").is_file():
            return candidate
    message = f"{folder}: is not a model folder, as it has no model.json or model/model.json."
    if (folder / "run.json").exists():
        message += " Its training has not finished stage one."
    raise InputError(message)


def _key(entry: dict[str, Any]) -> WeightsKey:
    return WeightsKey.from_stored(entry["method"], entry["factor"])


def _first_format_run(folder: Path, record: dict[str, Any]) -> dict[str, Any]:
    """The record of the run that made this model, if the model is still in its work directory."""
    file = resolved(folder).parent / "run.json"
    run = read_json(file) if file.is_file() else {}
    return run if run.get("model", {}).get("trained_on") == record["trained_on"] else {}


def saved_digests(folder: Path) -> dict[WeightsKey, str]:
    """The `weights_digest` of a saved model's upsamplers and base model. Empty if there is no model."""
    if not (folder / "model.json").exists():
        return {}
    record = read_versioned(folder / "model.json", FORMAT)
    files = {_key(entry): entry["weights"] for entry in record["upsamplers"]}
    files[BASE_MODEL] = record["weights"]
    return {key: Path(file).stem.rpartition("-")[2] for key, file in files.items()}
