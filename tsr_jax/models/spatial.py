"""Convolution and pooling over pictures, in the forms that XLA runs fastest."""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def space_to_depth(x: Array, side: int) -> Array:
    """(frames, H, W, c) to (frames, ceil(H / side), ceil(W / side), side * side * c), padding with zeros."""
    x = jnp.pad(x, ((0, 0), (0, -x.shape[1] % side), (0, -x.shape[2] % side), (0, 0)))
    frames, rows, columns = len(x), x.shape[1] // side, x.shape[2] // side
    return x.reshape(frames, rows, side, columns, -1).swapaxes(2, 3).reshape(frames, rows, columns, -1)


def convolve(x: Array, kernel: Array, stride: int, **options: Any) -> Array:
    """(frames, H, W, c) with (k, k, c, n) to (frames, ceil(H / stride), ceil(W / stride), n), padded by k // 2."""
    size, features = len(kernel), kernel.shape[-1]
    padding = [(size // 2, size // 2)] * 2
    rows, columns = (-(-side // stride) for side in x.shape[1:3])
    if min(rows, columns) < size:
        # XLA's CPU convolution is 100 times slower on a map smaller than its kernel, as small frames give.
        x = jnp.pad(x, [(0, 0), *padding, (0, 0)])
        offsets = itertools.product(range(size), repeat=2)
        taps = [x[:, top::stride, left::stride][:, :rows, :columns] for top, left in offsets]
        return jnp.matmul(jnp.concatenate(taps, axis=-1), kernel.reshape(-1, features), **options)
    if (size, stride) == (7, 2):
        # Three channels leave vector units idle, so ResNet's stem runs as a 4x4 convolution over 2x2 patches.
        kernel = space_to_depth(jnp.pad(kernel, ((1, 0), (1, 0), (0, 0), (0, 0))).reshape(1, 8, 8, -1), 2)
        x, kernel, stride, padding = space_to_depth(x, 2), kernel.reshape(4, 4, -1, features), 1, [(2, 1)] * 2
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=layout, **options)


def max_pool(x: Array) -> Array:
    """The 3x3 maxima at stride 2 of (frames, H, W, c) values, none negative. Odd sides round up."""
    for axis in (1, 2):
        x = _pool_along(_padded(x, axis, 0, x.shape[axis] % 2), axis)
    return x


def _padded(x: Array, axis: int, before: int, after: int) -> Array:
    """Negative amounts cut."""
    return jax.lax.pad(x, x.dtype.type(0), [(before, after, 0) if n == axis else (0, 0, 0) for n in range(x.ndim)])


def _windows(x: Array, axis: int) -> tuple[Array, Array, Array]:
    even, odd = jnp.unstack(x.reshape(*x.shape[:axis], -1, 2, *x.shape[axis + 1 :]), axis=axis + 1)
    return _padded(odd, axis, 1, -1), even, odd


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
    before, even, odd = (jnp.where(winner == place, gradient, 0) for place in range(3))
    pairs = jnp.stack([even, odd + _padded(before, axis, -1, 1)], axis=axis + 1)
    return (pairs.reshape(*gradient.shape[:axis], -1, *gradient.shape[axis + 1 :]),)


_pool_along.defvjp(_pool_forward, _pool_backward)
