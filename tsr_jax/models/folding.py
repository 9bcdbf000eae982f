"""Folding a frozen extractor's batch normalisation into the layers before it."""

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict

from tsr_jax.models.base_model import BaseModel, Variables
from tsr_jax.models.convolution.choice import freeze_kernel, suits_winograd
from tsr_jax.models.normalisation import NORM_EPSILON
from tsr_jax.models.resnet import ResNet, map_side


def fold_batch_norm(base_model: BaseModel, variables: Variables) -> Variables:
    """Variables that give the same features with `train=False`, by a convolution and a bias for each layer.

    That is the form which GPU libraries run as one kernel. Extractors other than ResNets are left as they are.
    """
    if not isinstance(base_model.extractor, ResNet):
        return variables
    flat = flatten_dict(variables)
    norms = [path[1:-1] for path in flat if path[:2] == ("batch_stats", "extractor") and path[-1] == "var"]
    for norm in norms:
        conv = (*norm[:-1], norm[-1].replace("bn", "conv"))
        scale = flat.pop(("params", *norm, "scale"))
        bias = flat.pop(("params", *norm, "bias"))
        mean = flat.pop(("batch_stats", *norm, "mean"))
        variance = flat.pop(("batch_stats", *norm, "var"))
        gain = scale / (variance + NORM_EPSILON) ** 0.5
        flat["folded", *norm, "bias"] = bias - mean * gain
        if "int8" in variables:
            scaled = [("int8", *conv, "scale"), ("int8", *conv, "offset")]
        else:
            scaled = [("params", *conv, "kernel")]
        for path in scaled:
            flat[path] = flat[path] * gain
    return {"batch_stats": {}, **unflatten_dict(flat)}


def freeze(base_model: BaseModel, variables: Variables, frame_side: int) -> Variables:
    """`fold_batch_norm`, and on a CPU the kernels in Winograd's form. Frames of any size still work."""
    variables = fold_batch_norm(base_model, variables)
    is_float32 = base_model.dtype == jnp.float32 and "int8" not in variables
    if not (isinstance(base_model.extractor, ResNet) and is_float32 and jax.default_backend() == "cpu"):
        return variables
    flat = flatten_dict(variables)
    for path in [path for path in flat if path[:2] == ("params", "extractor")]:
        kernel = flat[path]
        _, _, channels, features = kernel.shape
        # In a ResNet, just the strided convolutions change the number of channels.
        stride = 1 if channels == features else 2
        if suits_winograd(kernel, stride):
            flat["folded", *path[1:]] = freeze_kernel(flat.pop(path), map_side(frame_side, features))
    return {"batch_stats": {}, **unflatten_dict(flat)}
