"""How a model's training videos were framed, and the window that frames a picture of another shape the same way."""

import math
from typing import NamedTuple

import cv2
import numpy as np

# Shapes this close, as a share of their aspect, count as the same.
ASPECT_TOLERANCE = 0.03


class Box(NamedTuple):
    """Edges, as shares of a picture's width and height. They may lie outside it."""

    left: float
    top: float
    right: float
    bottom: float

    @property
    def start(self) -> np.ndarray:
        return np.array([self.left, self.top])

    @property
    def stop(self) -> np.ndarray:
        return np.array([self.right, self.bottom])

    @property
    def size(self) -> np.ndarray:
        return self.stop - self.start

    @property
    def centre(self) -> np.ndarray:
        return (self.start + self.stop) / 2

    def holds(self, other: "Box") -> bool:
        return bool((self.start <= other.start).all() and (other.stop <= self.stop).all())

    def in_pixels(self, picture: np.ndarray) -> tuple[int, int, int, int]:
        """Left, top, width and height within an (H, W, 3) picture."""
        sides = np.array(picture.shape[1::-1])
        left, top = np.rint(self.start * sides).astype(int).tolist()
        width, height = np.maximum(np.rint(self.size * sides), 1).astype(int).tolist()
        return left, top, width, height

    def cut(self, picture: np.ndarray) -> np.ndarray:
        """This part of an (H, W, 3) picture, with black where it lies outside."""
        left, top, width, height = self.in_pixels(picture)
        inside = picture[max(top, 0) : top + height, max(left, 0) : left + width]
        if inside.shape[:2] == (height, width):
            return inside
        above = max(-top, 0)
        before = max(-left, 0)
        below = height - above - inside.shape[0]
        after = width - before - inside.shape[1]
        return cv2.copyMakeBorder(inside, above, below, before, after, cv2.BORDER_CONSTANT)


WHOLE = Box(0.0, 0.0, 1.0, 1.0)


def _box_at(start: np.ndarray, size: np.ndarray) -> Box:
    return Box(*start.tolist(), *(start + size).tolist())


def same_shape(aspect: float, other: float) -> bool:
    return abs(math.log(aspect / other)) <= ASPECT_TOLERANCE


class Framing(NamedTuple):
    aspect: float  # the training pictures' width over their height, as a player shows them
    reach: Box  # the part of them in which the signers moved

    def window(self, aspect: float, moving: Box | None) -> Box:
        """The part to read of a picture of this aspect, in which everything that moves lies within `moving`.

        It has the training pictures' shape. It is the largest that fits, or larger if the movement would otherwise take
        more of it than in training. It lies in the middle, unless that would cut off movement.
        """
        ratio = self.aspect / aspect
        size = np.array([min(ratio, 1.0), min(1 / ratio, 1.0)])
        if moving is None:
            return _box_at((1 - size) / 2, size)
        growth = max(1.0, *(moving.size / (self.reach.size * size)))
        # There is nothing to gain past a window that holds the whole picture.
        size *= min(growth, 1 / size.min())
        middle = _box_at((1 - size) / 2, size)
        if middle.holds(moving):
            return middle
        start = moving.centre - self.reach.centre * size
        spare = 1 - size
        return _box_at(np.clip(start, np.minimum(spare, 0), np.maximum(spare, 0)), size)
