"""An extractor in 8-bit integers: each `Conv2d` and `Dense` in it multiplies rounded inputs by rounded weights.

Such a layer has an int8 kernel, and in the collection `int8` an `input_gain`, and a `scale` and an `offset` for each
output channel: y = (round(x * input_gain) @ kernel) * scale + offset.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from tsr_jax.models.base_model import BaseModel, Pack, Variables
from tsr_jax.models.layers import Conv2d, Dense


class Seen(NamedTuple):
    """A layer's inputs."""

    peak: Any  # the largest magnitude
    mean: Any  # (c,)


Calibration = dict[tuple[str, ...], Seen]  # by the layer's path


@functools.partial(jax.jit, static_argnums=0)
def observe(base_model: BaseModel, variables: Variables, frames: Array) -> Calibration:
    """What the extractor's layers see on (frames, H, W, 3) uint8 frames."""
    seen: Calibration = {}

    def record(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        layer = context.module
        if isinstance(layer, Conv2d | Dense) and context.method_name == "__call__" and layer.path[0] == "extractor":
            peak = jnp.maximum(jnp.abs(args[0]).max(), seen.get(layer.path, Seen(0, 0)).peak)
            seen[layer.path] = Seen(peak, args[0].reshape(-1, args[0].shape[-1]).mean(axis=0))
        return call(*args, **kwargs)

    with nn.intercept_methods(record):
        base_model.apply(variables, [Pack(frames, np.ones(len(frames), bool))], train=False, method="extract")
    return seen


def quantize_variables(variables: Variables, calibrations: Sequence[Calibration]) -> Variables:
    """One range serves all of a layer's input channels: a range for each did worse on frames not calibrated on."""
    flat = flatten_dict(variables)
    for layer in calibrations[0]:
        peaks, means = zip(*(calibration[layer] for calibration in calibrations), strict=True)
        gain = np.float32(127 / max(*peaks, 1e-6))
        weights = flat["params", *layer, "kernel"]
        outputs = weights.shape[-1]
        step = np.maximum(np.abs(weights).reshape(-1, outputs).max(axis=0), 1e-30) / 127
        kernel = np.rint(weights / step)
        # Inputs are mostly positive, so the weights' rounding shifts each output's mean. The offset undoes that.
        offset = (np.mean(means, axis=0)[:, None] * (weights - kernel * step)).reshape(-1, outputs).sum(axis=0)
        flat["params", *layer, "kernel"] = kernel.astype(np.int8)
        for name, value in {"input_gain": np.full(1, gain), "scale": step / gain, "offset": offset}.items():
            flat["int8", *layer, name] = value
    return {"batch_stats": {}, **unflatten_dict(flat)}
