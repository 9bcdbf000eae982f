"""Regrouping and pooling pictures, in the forms that XLA runs fastest."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from tsr_jax.models.convolution.windows import pad_axis


def space_to_depth(x: Array, side: int) -> Array:
    """(frames, H, W, c) to (frames, ceil(H / side), ceil(W / side), side * side * c), padding with zeros."""
    x = jnp.pad(x, ((0, 0), (0, -x.shape[1] % side), (0, -x.shape[2] % side), (0, 0)))
    frames = len(x)
    rows = x.shape[1] // side
    columns = x.shape[2] // side
    return x.reshape(frames, rows, side, columns, -1).swapaxes(2, 3).reshape(frames, rows, columns, -1)


def max_pool(x: Array) -> Array:
    """The 3x3 maxima at stride 2 of (frames, H, W, c) values, none negative. Odd sides round up."""
    for axis in (1, 2):
        x = _pool_along(pad_axis(x, axis, 0, x.shape[axis] % 2), axis)
    return x


def _windows(x: Array, axis: int) -> tuple[Array, Array, Array]:
    even, odd = jnp.unstack(x.reshape(*x.shape[:axis], -1, 2, *x.shape[axis + 1 :]), axis=axis + 1)
    return pad_axis(odd, axis, 1, -1), even, odd


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _pool_along(x: Array, axis: int) -> Array:
    """Elementwise maxima: on CPU, `reduce_window` takes twice as long, and its gradient twenty times."""
    # Without the barrier, XLA computes the first axis again for each window of the second.
    return jax.lax.optimization_barrier(functools.reduce(jnp.maximum, _windows(x, axis)))


def _pool_forward(x: Array, axis: int) -> tuple[Array, Array]:
    before, even, odd = _windows(x, axis)
    winner = jnp.where(odd > jnp.maximum(before, even), 2, even > before).astype(jnp.int8)
    return jax.lax.optimization_barrier((_pool_along(x, axis), winner))


def _pool_backward(axis: int, winner: Array, gradient: Array) -> tuple[Array]:
    before = jnp.where(winner == 0, gradient, 0)
    even = jnp.where(winner == 1, gradient, 0)
    odd = jnp.where(winner == 2, gradient, 0)
    pairs = jnp.stack([even, odd + pad_axis(before, axis, -1, 1)], axis=axis + 1)
    return (pairs.reshape(*gradient.shape[:axis], -1, *gradient.shape[axis + 1 :]),)


_pool_along.defvjp(_pool_forward, _pool_backward)
