"""Batch normalisation's training pass, with a backward pass that needs nothing but the input.

The one that JAX derives keeps two more arrays of the input's size, and reads each several times.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

NORM_EPSILON = 1e-5


def real_count(x: Array, mask: Array) -> Array:
    """How many real values each channel of (..., c) has. `mask` covers the leading axes."""
    return mask.sum(dtype=jnp.float32) * math.prod(x.shape[mask.ndim : -1])


def zero_filler(x: Array, mask: Array) -> Array:
    """(..., c) with zeros where `mask`, which covers the leading axes, is false."""
    return jnp.where(jnp.expand_dims(mask, tuple(range(mask.ndim, x.ndim))), x, 0)


def _real_sum(x: Array, mask: Array) -> Array:
    """(..., c) to (c,). Whole frames are summed first, so that only their sums need masking."""
    by_frame = x.sum(tuple(range(mask.ndim, x.ndim - 1)))
    return zero_filler(by_frame, mask).sum(tuple(range(mask.ndim)))


def normalise(x: Array, mask: Array, scale: Array, bias: Array, mean: Array, variance: Array) -> Array:
    """(..., c) by the given (c,) statistics, in the type of `x`, and zero where `mask` is false."""
    gain = scale * jax.lax.rsqrt(variance + NORM_EPSILON)
    return zero_filler((x.astype(jnp.float32) - mean) * gain + bias, mask).astype(x.dtype)


@jax.jit
def _forward(x: Array, mask: Array, scale: Array, bias: Array) -> tuple[tuple[Array, Array, Array], tuple[Array, ...]]:
    values = x.astype(jnp.float32)
    count = jnp.maximum(real_count(x, mask), 1)
    mean = _real_sum(values, mask) / count
    variance = _real_sum(jnp.square(values - mean), mask) / count
    return (normalise(x, mask, scale, bias, mean, variance), mean, variance), (x, mask, scale, mean, variance)


@jax.jit
def _backward(saved: tuple[Array, ...], gradients: tuple[Array, Array, Array]) -> tuple[Array, None, Array, Array]:
    x, mask, scale, mean, variance = saved
    d_output = gradients[0].astype(jnp.float32)
    # Without the barrier, XLA would keep the centred values of the forward pass.
    mean, d_output = jax.lax.optimization_barrier((mean, d_output))
    centred = x.astype(jnp.float32) - mean
    count = jnp.maximum(real_count(x, mask), 1)
    inverse_deviation = jax.lax.rsqrt(variance + NORM_EPSILON)
    d_bias = _real_sum(d_output, mask)
    d_scale = _real_sum(d_output * centred, mask) * inverse_deviation
    d_x = (d_output - d_bias / count - centred * (d_scale * inverse_deviation / count)) * (scale * inverse_deviation)
    return zero_filler(d_x, mask).astype(x.dtype), None, d_scale, d_bias


@jax.custom_vjp
def normalise_by_batch(x: Array, mask: Array, scale: Array, bias: Array) -> tuple[Array, Array, Array]:
    """`normalise` by the real values' own mean and variance. It also gives those two, which pass no gradient."""
    return _forward(x, mask, scale, bias)[0]


normalise_by_batch.defvjp(_forward, _backward)
