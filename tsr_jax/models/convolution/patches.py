"""Any convolution as one product, of each output's patch of inputs with the flattened kernel."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import optimization_barrier

from tsr_jax.models.convolution.windows import add_windows, cut_windows, pad_axis


@dataclass(frozen=True)
class Patches:
    """The `Form` for pictures of this size, and a square kernel of side `size`."""

    height: int
    width: int
    size: int
    stride: int

    @property
    def rows(self) -> int:
        return math.ceil(self.height / self.stride)

    @property
    def columns(self) -> int:
        return math.ceil(self.width / self.stride)

    @property
    def places(self) -> int:
        return self.rows * self.columns

    def arrange_kernel(self, kernel: Array) -> Array:
        """(size, size, c, n) to (size * size * c, n)."""
        return kernel.reshape(-1, kernel.shape[-1])

    def arrange_kernel_transposed(self, gradient: Array) -> Array:
        return gradient.reshape(self.size, self.size, -1, gradient.shape[-1])

    def gather(self, x: Array) -> Array:
        """(frames, H, W, c) to (frames * outputs, size * size * c)."""
        rows = cut_windows(optimization_barrier(self._pad(x)), 1, self.size, self.stride)
        taps = [tap for row in rows for tap in cut_windows(row, 2, self.size, self.stride)]
        return optimization_barrier(jax.lax.collapse(jnp.concatenate(taps, axis=-1), 0, 3))

    def gather_transposed(self, gradient: Array) -> Array:
        taps = gradient.reshape(-1, self.rows, self.columns, self.size, self.size, gradient.shape[-1] // self.size**2)
        by_row = optimization_barrier(add_windows(jnp.unstack(taps, axis=4), 2, self.stride))
        padded = optimization_barrier(add_windows(jnp.unstack(by_row, axis=3), 1, self.stride))
        border = self.size // 2
        for axis, side in ((1, self.height), (2, self.width)):
            padded = pad_axis(padded, axis, -border, side + border - padded.shape[axis])
        return padded

    def scatter(self, products: Array) -> Array:
        """(frames * outputs, n) to (frames, ceil(H / stride), ceil(W / stride), n)."""
        return products.reshape(-1, self.rows, self.columns, products.shape[-1])

    def scatter_transposed(self, gradient: Array) -> Array:
        return jax.lax.collapse(gradient, 0, 3)

    def _pad(self, x: Array) -> Array:
        """To just the extent that the patches cover."""
        border = self.size // 2
        for axis, outputs in ((1, self.rows), (2, self.columns)):
            covered = (outputs - 1) * self.stride + self.size
            x = pad_axis(x, axis, border, covered - border - x.shape[axis])
        return x


class PlanarPatches(Patches):
    """The same patches, copied along the picture's rows, as an RGB picture's channels are too few to fill a vector."""

    def gather(self, x: Array) -> Array:
        planes = optimization_barrier(jnp.moveaxis(self._pad(x), -1, 0))
        by_column = optimization_barrier(jnp.stack(cut_windows(planes, 3, self.size, self.stride)))
        by_tap = optimization_barrier(jnp.stack(cut_windows(by_column, 3, self.size, self.stride)))
        return by_tap.reshape(self.size**2 * x.shape[-1], -1).T
