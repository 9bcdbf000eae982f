"""The weights that training starts from: random, ImageNet's, or another model's."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from tsr_jax.errors import InputError
from tsr_jax.job.workdir import Workdir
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
    if path.name != "stage1" or not last_epoch(path):
        model = load_model(path)
        if "int8" in model.variables:
            raise InputError(f"{path}: is quantized. Train from the float model, and quantize the result")
        return model
    model = read_description(Workdir(path.parent).record["model"])
    like = base_model_shapes(create_base_model(model.architecture, model.classes, code), model.preprocessing.size)
    with Checkpoints(path, read_only=True) as checkpoints:
        return replace(model, variables=checkpoints.variables(checkpoints.last_step(), like))


def with_imagenet(variables: Variables, extractor: str, file: str) -> Variables:
    """Replaces a ResNet's weights with torchvision's, from `file` or else from the hub."""
    repository = f"timm/{extractor.removesuffix('_cut')}.tv_in1k"
    if not file:
        import huggingface_hub

        cached = huggingface_hub.try_to_load_from_cache(repository, "model.safetensors")
        try:
            file = (
                cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(repository, "model.safetensors")
            )
        except Exception as error:  # The hub's errors share no base class with those of its HTTP client.
            raise InputError(
                f"Could not download the ImageNet weights ({type(error).__name__}). Copy model.safetensors from "
                f"https://huggingface.co/{repository} and pass --config.model.pretrained_file=FILE"
            ) from error
    unused = ("fc.", f"layer{len(DEPTHS[extractor]) + 1}.")
    state = {key: value for key, value in read_safetensors(Path(file)).items() if not key.startswith(unused)}
    like = {collection: tree["extractor"] for collection, tree in variables.items()}
    loaded = from_torch(state, like, resnet_rules("", ""), file)
    return {collection: {**tree, "extractor": loaded[collection]} for collection, tree in variables.items()}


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
    old_class = start.class_by_gloss()
    pairs = [(0, 0)] + [(new, old_class[gloss]) for gloss, new in model.class_by_gloss().items() if gloss in old_class]
    new_rows, old_rows = map(list, zip(*pairs, strict=True))

    # A class axis is one that grows with the number of classes, which also finds those of users' own networks.
    grown = base_model_shapes(create_base_model(model.architecture, model.classes + 1, code), model.preprocessing.size)
    fresh, trained, grown = (flatten_dict(tree) for tree in (jax.device_get(variables), start.variables, grown))
    merged = {}
    for path, value in fresh.items():
        axes = np.flatnonzero(np.subtract(grown[path].shape, value.shape)).tolist()
        merged[path] = np.array(value if axes else trained[path])
        for axis in axes:
            merged[path].swapaxes(0, axis)[new_rows] = trained[path].swapaxes(0, axis)[old_rows]
    return {"batch_stats": {}, **unflatten_dict(merged)}
