"""Training clips as another camera would have seen them: nearer or farther, tilted, off centre, and lit otherwise."""

from typing import NamedTuple

import cv2
import numpy as np


class Distortion(NamedTuple):
    """One draw, which all of a clip's frames share."""

    scale: float
    degrees: float
    shift: tuple[float, float]  # right and down, in sides of the picture
    gain: float
    offset: float  # a share of the range from black to white
    repeats_edge: bool  # what comes into view repeats the picture's edge, or else is black

    def apply(self, square: np.ndarray, corner: tuple[int, int], size: int) -> np.ndarray:
        """The distorted (size, size, 3) uint8 crop of a stored square, whose top and left are `corner`."""
        top, left = corner
        middle = (size - 1) / 2
        centre = (left + middle, top + middle)
        matrix = np.asarray(cv2.getRotationMatrix2D(centre, self.degrees, self.scale), np.float64)
        matrix[:, 2] += np.multiply(self.shift, size) - (left, top)
        border = cv2.BORDER_REPLICATE if self.repeats_edge else cv2.BORDER_CONSTANT
        moved = cv2.warpAffine(square, matrix, (size, size), flags=cv2.INTER_LINEAR, borderMode=border)
        # A weighted sum is OpenCV's vectorised way to scale, shift and clip bytes.
        return cv2.addWeighted(moved, self.gain, moved, 0, 255 * self.offset)
