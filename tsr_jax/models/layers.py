"""Layers that ignore padding and start from PyTorch's default initialisers.

Each computes in the type of its input and keeps float32 parameters.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from tsr_jax.models.convolution.choice import convolve, convolve_frozen
from tsr_jax.models.normalisation import normalise, normalise_by_batch, real_count

BN_MOMENTUM = 0.9


def torch_uniform(fan_in: int) -> Callable[[Array, tuple[int, ...]], Array]:
    bound = fan_in**-0.5

    def initialise(key: Array, shape: tuple[int, ...]) -> Array:
        # A flat draw compiles several times faster than one with many axes.
        return jax.random.uniform(key, (math.prod(shape),), jnp.float32, -bound, bound).reshape(shape)

    return initialise


def length_mask(lengths: Array, size: int) -> Array:
    """(clips,) lengths to a (clips, size) mask of the real steps."""
    return jnp.arange(size) < lengths[:, None]


def zero_padding(x: Array, lengths: Array) -> Array:
    """(clips, time, c) with every step past its clip's length set to zero."""
    return jnp.where(length_mask(lengths, x.shape[1])[..., None], x, 0)


def take_steps(x: Array, steps: Array, lengths: Array) -> Array:
    """Picks `steps`, (n,) or (clips, n), from (clips, time, c). A step outside a clip gives its nearest end."""
    inside = jnp.clip(steps, 0, jnp.maximum(lengths[:, None] - 1, 0))
    return jax.vmap(lambda clip, index: clip.at[index].get(mode="promise_in_bounds"))(x, inside)


def extend_to(x: Array, lengths: Array, minimum: int) -> tuple[Array, Array]:
    """Repeats the last step of each clip in (clips, time, c) that is shorter than `minimum`."""
    extended = jnp.where(lengths > 0, jnp.maximum(lengths, minimum), 0)
    return take_steps(x, jnp.arange(max(x.shape[1], minimum)), lengths), extended


def pair_steps(x: Array) -> Array:
    """(clips, time, c) to (clips, time // 2, 2, c)."""
    clips, time, width = x.shape
    return x[:, : time // 2 * 2].reshape(clips, time // 2, 2, width)


def pool_steps(x: Array) -> Array:
    """(clips, time, c) to the larger of each pair of steps, (clips, time // 2, c).

    A tie sends the whole gradient to the first step, as in PyTorch, where `max` would share it.
    """
    first, second = jnp.unstack(pair_steps(x), axis=2)
    return jnp.where(first >= second, first, second)


def _weighted(layer: nn.Module, product: Callable[..., Array], x: Array, kernel: Array) -> Array:
    """`product(x, kernel)` in the type of `x`, through integers if the layer has been quantized."""
    if kernel.dtype != jnp.int8:
        return product(x, kernel.astype(x.dtype))
    int8 = layer.variables["int8"]
    gain = int8["input_gain"]

    def in_integers(x: Array) -> Array:
        steps = jnp.clip(jnp.rint(x * gain), -127, 127).astype(jnp.int8)
        return product(steps, kernel, preferred_element_type=jnp.int32).astype(jnp.float32)

    def in_floats(x: Array) -> Array:
        return product(x, kernel.astype(x.dtype)).astype(jnp.float32) * gain

    # Only the CPU has an integer convolution that we could test.
    products = jax.lax.platform_dependent(x, cpu=in_integers, default=in_floats)
    return (products * int8["scale"] + int8["offset"]).astype(x.dtype)


class Dense(nn.Module):
    features: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """(..., c) to (..., features)."""
        kernel = self.param("kernel", torch_uniform(x.shape[-1]), (x.shape[-1], self.features))
        bias = self.param("bias", torch_uniform(x.shape[-1]), (self.features,))
        return _weighted(self, jnp.matmul, x, kernel) + bias.astype(x.dtype)


def _taps(x: Array, size: int, padded: bool, dilation: int = 1) -> list[Array]:
    """The `size` shifted views of (clips, time, c) that a convolution over time multiplies."""
    span = (size - 1) * dilation
    if padded:
        x = jnp.pad(x, ((0, 0), (size // 2 * dilation, (size - 1) // 2 * dilation), (0, 0)))
    return [x[:, shift : x.shape[1] - span + shift] for shift in range(0, span + 1, dilation)]


class Conv1d(nn.Module):
    """A convolution over time as one product, which XLA differentiates faster than its own convolution."""

    features: int
    size: int
    padded: bool = True

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """(clips, time, c), zero past each clip's end, to (clips, time, features); shorter by size - 1 if unpadded."""
        initialise = torch_uniform(self.size * x.shape[-1])
        kernel = self.param("kernel", initialise, (self.size, x.shape[-1], self.features))
        bias = self.param("bias", initialise, (self.features,))
        windows = jnp.concatenate(_taps(x, self.size, self.padded), axis=-1)
        return windows @ kernel.reshape(-1, self.features).astype(x.dtype) + bias.astype(x.dtype)


class DepthwiseConv3(nn.Module):
    """Three shifted multiply-adds: XLA's grouped convolution is some 40 times slower on CPU."""

    dilation: int = 1

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """(clips, time, c), zero past each clip's end, to the same shape."""
        kernel = self.param("kernel", torch_uniform(3), (3, 1, x.shape[-1])).astype(x.dtype)
        bias = self.param("bias", torch_uniform(3), (x.shape[-1],)).astype(x.dtype)
        taps = _taps(x, 3, padded=True, dilation=self.dilation)
        return sum((tap * weight for tap, weight in zip(taps, kernel, strict=True)), start=bias)


class Conv2d(nn.Module):
    """A square convolution with no bias, since BN follows. An even size is padded by one more before than after."""

    features: int
    size: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """(frames, H, W, c) to (frames, ceil(H / stride), ceil(W / stride), features)."""
        if self.has_variable("folded", "kernel"):
            return convolve_frozen(x, self.get_variable("folded", "kernel"))
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", torch_uniform(math.prod(shape[:3])), shape)
        return _weighted(self, functools.partial(convolve, stride=self.stride), x, kernel)


class BatchNorm(nn.Module):
    """Batch normalisation over the real positions alone. The running variance is unbiased, as PyTorch's is."""

    initial_scale: float = 1.0

    @nn.compact
    def __call__(self, x: Array, mask: Array, train: bool) -> Array:
        """Normalises (..., c). `mask` covers the leading axes; where it is false the output is zero.

        Once `folding.fold_batch_norm` has moved the rest into the layer before, only a bias is left.
        """
        shape = x.shape[-1:]
        if self.has_variable("folded", "bias"):
            return x + self.get_variable("folded", "bias").astype(x.dtype)
        scale = self.param("scale", nn.initializers.constant(self.initial_scale), shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_var = self.variable("batch_stats", "var", jnp.ones, shape)

        if not train:
            return normalise(x, mask, scale, bias, running_mean.value, running_var.value)
        normalised, mean, var = normalise_by_batch(x, mask, scale, bias)
        count = real_count(x, mask)
        # Fewer than two values say nothing about the variance.
        rate = jnp.where(count > 1, 1 - BN_MOMENTUM, 0)
        running_mean.value += rate * (mean - running_mean.value)
        running_var.value += rate * (var * count / jnp.maximum(count - 1, 1) - running_var.value)
        return normalised


class Dropout(nn.Module):
    """Dropout whose masks do not depend on how far the batch is padded."""

    rate: float

    def __call__(self, x: Array, train: bool) -> Array:
        """(clips, time, c) to the same shape."""
        if not train or self.rate == 0:
            return x
        key = self.make_rng("dropout")

        # JAX draws by flat position, so with a key for each clip, more steps only append to its mask.
        def draw(clip: Array) -> Array:
            return jax.random.bernoulli(jax.random.fold_in(key, clip), 1 - self.rate, x.shape[1:])

        keep = jax.vmap(draw)(jnp.arange(x.shape[0]))
        return jnp.where(keep, x / (1 - self.rate), 0)


def lengthen_even_convolutions(call: Callable[..., Any], arguments: Any, keywords: Any, context: Any) -> Any:
    """A Flax interceptor under which an even size is padded alike on both sides, as the models of format 1 expect."""
    layer = context.module
    is_padded = isinstance(layer, Conv2d) or (isinstance(layer, Conv1d) and layer.padded)
    if not (is_padded and layer.size % 2 == 0 and context.method_name == "__call__"):
        return call(*arguments, **keywords)
    x = arguments[0] if arguments else keywords["x"]
    one_more_each = [(0, 1)] * (x.ndim - 2)
    return call(jnp.pad(x, [(0, 0), *one_more_each, (0, 0)]))
