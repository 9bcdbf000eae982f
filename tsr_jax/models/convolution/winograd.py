"""Winograd's form of a 3x3 convolution at stride 1 (Lavin and Gray, 2016).

The picture is cut into overlapping tiles. A tile and the kernel are both taken as polynomials and evaluated at a few
points, where convolving them is one product over channels for each point. A tile of 4x4 outputs then needs 36 products
in place of 144.

Each transform is written as one pass for each axis, with channels last, which XLA turns into a plain vector loop.
Barriers keep it from fusing a pass into the next, which would compute the first many times over.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import optimization_barrier

from tsr_jax.models.convolution.windows import add_windows, cut_windows

KERNEL_SIDE = 3
# By the outputs along a tile's side. One more point lies at infinity. In float32 these err by about 1e-5 of the largest
# output at most, and larger tiles by far more.
POINTS = {
    2: (0, 1, -1),
    3: (0, 1, -1, 2),
    4: (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2),
    5: (0, 1, -1, 1 / 2, -1 / 2, 3),
}


class Transforms(NamedTuple):
    """Along one axis, outputs = output @ ((kernel @ taps) * (input @ window))."""

    input: np.ndarray  # (points, points)
    kernel: np.ndarray  # (points, 3)
    output: np.ndarray  # (outputs, points)


@functools.cache
def transforms(outputs: int) -> Transforms:
    def evaluation(coefficients: int) -> np.ndarray:
        at_infinity = np.eye(coefficients)[-1]
        return np.vstack([np.vander(POINTS[outputs], coefficients, increasing=True), at_infinity])

    interpolation = np.linalg.inv(evaluation(outputs + KERNEL_SIDE - 1))
    return Transforms(interpolation.T, evaluation(KERNEL_SIDE), evaluation(outputs).T)


def _mix(matrix: np.ndarray, parts: Sequence[Array], axis: int) -> Array:
    """`matrix` times a vector whose elements are arrays. The result's elements lie along a new `axis`."""
    shape = (*parts[0].shape[:axis], len(matrix), *parts[0].shape[axis:])
    other_axes = [each for each in range(len(shape)) if each != axis]
    terms = [
        jax.lax.mul(jax.lax.broadcast_in_dim(column, shape, [axis]), jax.lax.broadcast_in_dim(part, shape, other_axes))
        for column, part in zip(matrix.T.astype(parts[0].dtype), parts, strict=True)
    ]
    return functools.reduce(jax.lax.add, terms)


def _along(x: Array, axis: int) -> list[Array]:
    return [jax.lax.index_in_dim(x, index, axis, keepdims=False) for index in range(x.shape[axis])]


def best_tile(side: int) -> int:
    """The outputs to a tile that cover a side with the fewest products. Ties go to the smaller, which rounds less."""
    return min(POINTS, key=lambda outputs: math.ceil(side / outputs) * (outputs + KERNEL_SIDE - 1))


@dataclass(frozen=True)
class Winograd:
    """The `Form` for pictures of this size, in tiles of this many outputs."""

    height: int
    width: int
    tile_height: int
    tile_width: int

    @property
    def rows(self) -> int:
        return math.ceil(self.height / self.tile_height)

    @property
    def columns(self) -> int:
        return math.ceil(self.width / self.tile_width)

    @property
    def places(self) -> int:
        return self.rows * self.columns

    @property
    def _vertical(self) -> Transforms:
        return transforms(self.tile_height)

    @property
    def _horizontal(self) -> Transforms:
        return transforms(self.tile_width)

    def arrange_kernel(self, kernel: Array) -> Array:
        """(3, 3, c, n) to (column points, row points, c, n)."""
        by_row_point = optimization_barrier(_mix(self._vertical.kernel, _along(kernel, 0), axis=0))
        return _mix(self._horizontal.kernel, _along(by_row_point, 1), axis=0)

    def arrange_kernel_transposed(self, gradient: Array) -> Array:
        by_column = optimization_barrier(_mix(self._horizontal.kernel.T, _along(gradient, 0), axis=1))
        return _mix(self._vertical.kernel.T, _along(by_column, 0), axis=0)

    def gather(self, x: Array) -> Array:
        """(frames, H, W, c) to (column points, row points, frames * tiles, c)."""
        padded = optimization_barrier(self._pad_to_tiles(x, border=1))
        rows = cut_windows(padded, 1, len(self._vertical.input), self.tile_height)
        by_row_point = optimization_barrier(_mix(self._vertical.input, rows, axis=0))
        columns = cut_windows(by_row_point, 3, len(self._horizontal.input), self.tile_width)
        return optimization_barrier(jax.lax.collapse(_mix(self._horizontal.input, columns, axis=0), 2, 5))

    def gather_transposed(self, gradient: Array) -> Array:
        columns = _mix(self._horizontal.input.T, _along(self._by_tile(gradient), 0), axis=0)
        by_row_point = optimization_barrier(add_windows(_along(columns, 0), 3, self.tile_width))
        rows = _mix(self._vertical.input.T, _along(by_row_point, 0), axis=0)
        padded = optimization_barrier(add_windows(_along(rows, 0), 1, self.tile_height))
        return padded[:, 1 : self.height + 1, 1 : self.width + 1]

    def scatter(self, products: Array) -> Array:
        """(column points, row points, frames * tiles, n) to (frames, H, W, n)."""
        by_row_point = optimization_barrier(_mix(self._horizontal.output, _along(self._by_tile(products), 0), axis=4))
        tiles = _mix(self._vertical.output, _along(by_row_point, 0), axis=2)
        whole = tiles.reshape(len(tiles), self.rows * self.tile_height, self.columns * self.tile_width, -1)
        return whole[:, : self.height, : self.width]

    def scatter_transposed(self, gradient: Array) -> Array:
        padded = optimization_barrier(self._pad_to_tiles(gradient, border=0))
        tiles = padded.reshape(len(padded), self.rows, self.tile_height, self.columns, self.tile_width, -1)
        by_row_point = optimization_barrier(_mix(self._vertical.output.T, _along(tiles, 2), axis=0))
        return jax.lax.collapse(_mix(self._horizontal.output.T, _along(by_row_point, 4), axis=0), 2, 5)

    def _pad_to_tiles(self, x: Array, border: int) -> Array:
        below = self.rows * self.tile_height - self.height + border
        right = self.columns * self.tile_width - self.width + border
        return jnp.pad(x, ((0, 0), (border, below), (border, right), (0, 0)))

    def _by_tile(self, x: Array) -> Array:
        return x.reshape(*x.shape[:2], -1, self.rows, self.columns, x.shape[-1])
