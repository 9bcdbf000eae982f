"""The weights that training starts from: random, ImageNet's, or another model's."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from tsr_jax.errors import InputError
from tsr_jax.hosts import on_leader
from tsr_jax.job.workdir import open_workdir
from tsr_jax.models.base_model import Variables, base_model_shapes
from tsr_jax.models.catalog import create_base_model
from tsr_jax.models.resnet import DEPTHS
from tsr_jax.saved.folder import load_model, read_description
from tsr_jax.saved.model import SavedModel
from tsr_jax.saved.tensors import read_safetensors
from tsr_jax.saved.torch_names import from_torch, resnet_rules
from tsr_jax.training.checkpoints import Checkpoints, last_epoch


def load_start(path: Path, code: Mapping[str, Any]) -> SavedModel:
    """A model folder, a work directory's model, or the last checkpoint in a work directory's `stage1`."""
    if path.name == "stage1" and on_leader(last_epoch, path):
        return on_leader(_load_checkpoint, path, code)
    model = load_model(path)
    if "int8" in model.variables:
        raise InputError(f"{path}: is quantized. Train from the float model, and quantize the result")
    return model


def _load_checkpoint(folder: Path, code: Mapping[str, Any]) -> SavedModel:
    model = read_description(open_workdir(folder.parent).record["model"])
    like = base_model_shapes(create_base_model(model.architecture, model.classes, code), model.preprocessing.size)
    with Checkpoints(folder, read_only=True) as checkpoints:
        return replace(model, variables=checkpoints.variables(checkpoints.last_step(), like))


def with_imagenet(variables: Variables, extractor: str, file: str) -> Variables:
    """Replaces a ResNet's weights with torchvision's, from `file` or else from the hub."""
    repository = f"timm/{extractor.removesuffix('_cut')}.tv_in1k"
    file = file or _download(repository)
    unused = ("fc.", f"layer{len(DEPTHS[extractor]) + 1}.")
    state = {key: value for key, value in read_safetensors(Path(file)).items() if not key.startswith(unused)}
    like = {collection: tree["extractor"] for collection, tree in variables.items()}
    loaded = from_torch(state, like, resnet_rules("", ""), file)
    return {collection: {**tree, "extractor": loaded[collection]} for collection, tree in variables.items()}


def _download(repository: str) -> str:
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(repository, "model.safetensors")
    if isinstance(cached, str):
        return cached
    try:
        return huggingface_hub.hf_hub_download(repository, "model.safetensors")
    except Exception as error:  # The hub's errors share no base class with those of its HTTP client.
        raise InputError(
            f"Could not download the ImageNet weights ({type(error).__name__}). Copy model.safetensors from "
            f"https://huggingface.co/{repository} and pass --config.model.pretrained_file=FILE"
        ) from error


def check_fit(model: SavedModel, start: SavedModel, code: Mapping[str, Any]) -> None:
    """Raises an error unless the weights of `start` fit the frames of `model`."""
    wanted = base_model_shapes(create_base_model(model.architecture, start.classes, code), model.preprocessing.size)
    trained = flatten_dict(start.variables)
    for path, like in flatten_dict(wanted).items():
        if path not in trained or trained[path].shape != like.shape:
            raise InputError(
                f"The model in init does not fit at {'/'.join(path)}. "
                f"It was trained with data.size={start.preprocessing.size}, and this run has {model.preprocessing.size}"
            )


def with_trained(variables: Variables, model: SavedModel, start: SavedModel, code: Mapping[str, Any]) -> Variables:
    """Copies `start` over the fresh `variables` of `model`. Classifiers keep the blank and shared glosses."""
    old_classes = start.class_by_gloss()
    new_classes = model.class_by_gloss()
    shared = [gloss for gloss in new_classes if gloss in old_classes]
    old_rows = [0] + [old_classes[gloss] for gloss in shared]
    new_rows = [0] + [new_classes[gloss] for gloss in shared]

    # A class axis is one that grows with the number of classes, which also finds those of users' own networks.
    with_one_more = create_base_model(model.architecture, model.classes + 1, code)
    grown = flatten_dict(base_model_shapes(with_one_more, model.preprocessing.size))
    trained = flatten_dict(start.variables)
    merged = {}
    for path, fresh in flatten_dict(jax.device_get(variables)).items():
        class_axes = np.flatnonzero(np.subtract(grown[path].shape, fresh.shape)).tolist()
        merged[path] = np.array(fresh if class_axes else trained[path])
        for axis in class_axes:
            merged[path].swapaxes(0, axis)[new_rows] = trained[path].swapaxes(0, axis)[old_rows]
    return {"batch_stats": {}, **unflatten_dict(merged)}
