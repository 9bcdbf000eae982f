"""A convolution's three passes as matrix products, a few frames at a time so that the steps between stay in cache."""

import math
from typing import Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import optimization_barrier

# The rows of one product. Fewer would read the kernel too often, and more would leave the cache.
CHUNK_PLACES = 512


class Form(Protocol):
    """Three linear maps, for which the convolution is `scatter(gather(x) @ arrange_kernel(kernel))`.

    Their transposes are written by hand, as those that JAX derives are several times slower.
    """

    @property
    def places(self) -> int:
        """The rows that one frame adds to the product."""

    def arrange_kernel(self, kernel: Array) -> Array: ...
    def arrange_kernel_transposed(self, gradient: Array) -> Array: ...
    def gather(self, x: Array) -> Array: ...
    def gather_transposed(self, gradient: Array) -> Array: ...
    def scatter(self, products: Array) -> Array: ...
    def scatter_transposed(self, gradient: Array) -> Array: ...


def _chunks(form: Form, frames: int) -> tuple[int, int]:
    """How many chunks, and their size. Where they overrun the frames, the last moves back and overlaps another."""
    count = math.ceil(frames / max(CHUNK_PLACES // form.places, 1))
    return count, math.ceil(frames / count)


def _buffer(shape: tuple[int, ...], source: Array) -> Array:
    """An array to be overwritten. Its fill comes from `source`: XLA would keep one array of zeros, and copy it."""
    return jnp.full(shape, source[0, 0, 0, 0])


def forward(form: Form, x: Array, arranged_kernel: Array) -> Array:
    """(frames, H, W, c) to (frames, H', W', n)."""
    count, size = _chunks(form, len(x))

    def convolve_chunk(chunk: Array) -> Array:
        return form.scatter(optimization_barrier(form.gather(chunk) @ arranged_kernel))

    if count == 1:
        return convolve_chunk(x)

    def add_chunk(index: Array, y: Array) -> Array:
        chunk = jax.lax.dynamic_slice_in_dim(x, index * size, size)
        return jax.lax.dynamic_update_slice_in_dim(y, convolve_chunk(chunk), index * size, axis=0)

    shape = jax.eval_shape(convolve_chunk, x[:size]).shape
    return jax.lax.fori_loop(0, count, add_chunk, _buffer((len(x), *shape[1:]), x))


def backward(form: Form, x: Array, kernel: Array, d_output: Array) -> tuple[Array, Array]:
    """The gradients of `x` and of the (size, size, c, n) kernel."""
    count, size = _chunks(form, len(x))
    arranged_kernel = optimization_barrier(form.arrange_kernel(kernel))

    def add_chunk(index: Array, gradients: tuple[Array, Array]) -> tuple[Array, Array]:
        d_x, d_kernel = gradients
        start = jnp.minimum(index * size, len(x) - size)
        d_products = optimization_barrier(form.scatter_transposed(jax.lax.dynamic_slice_in_dim(d_output, start, size)))
        d_chunk = form.gather_transposed(optimization_barrier(d_products @ arranged_kernel.mT))

        # Frames that the chunk before has counted must not add to the kernel's gradient again.
        is_new = start + jnp.arange(size) >= index * size
        chunk = jnp.where(is_new[:, None, None, None], jax.lax.dynamic_slice_in_dim(x, start, size), 0)
        d_kernel += jnp.einsum("...pc,...pn->...cn", form.gather(chunk), d_products)
        return jax.lax.dynamic_update_slice_in_dim(d_x, d_chunk, start, axis=0), d_kernel

    d_x, d_kernel = jax.lax.fori_loop(
        0, count, add_chunk, (_buffer(x.shape, d_output), jnp.zeros_like(arranged_kernel))
    )
    return d_x, form.arrange_kernel_transposed(d_kernel)
