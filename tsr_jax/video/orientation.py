"""Turning and mirroring a decoded frame as a player does."""

from typing import NamedTuple

import av
import numpy as np


class Orientation(NamedTuple):
    """One of the eight ways to lay a picture down. The mirrors come after the transposition."""

    transposed: bool = False
    mirrors_columns: bool = False
    mirrors_rows: bool = False

    @property
    def is_mirror_image(self) -> bool:
        return self.transposed ^ self.mirrors_columns ^ self.mirrors_rows

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        """A view of (H, W, 3) pixels, upright."""
        if self.transposed:
            pixels = pixels.swapaxes(0, 1)
        if self.mirrors_columns:
            pixels = pixels[:, ::-1]
        if self.mirrors_rows:
            pixels = pixels[::-1]
        return pixels

    def pixel_aspect(self, stored_aspect: float) -> float:
        """An upright pixel's width over its height."""
        return 1 / stored_aspect if self.transposed else stored_aspect


def orientation_of(frame: av.VideoFrame) -> Orientation:
    """The nearest to the frame's display matrix, which shows the pixel (x, y) at (a x + c y, b x + d y)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Orientation()
    (a, b, _), (c, d, _), _ = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3).tolist()
    if abs(b) > abs(a):
        return Orientation(transposed=True, mirrors_columns=c < 0, mirrors_rows=b < 0)
    return Orientation(transposed=False, mirrors_columns=a < 0, mirrors_rows=d < 0)
