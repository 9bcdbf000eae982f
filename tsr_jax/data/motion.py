"""How much a picture changes, measured on thumbnails, which average away a camera's noise."""

from collections.abc import Sequence

import cv2
import numpy as np

SIDE = 24


def thumbnail(picture: np.ndarray) -> np.ndarray:
    """(H, W, 3) uint8 to (SIDE, SIDE, 3)."""
    return cv2.resize(picture, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def motion_of(thumbnails: Sequence[np.ndarray]) -> np.ndarray:
    """(T,) whole numbers: each frame's mean change from the one before, in hundredths of a grey level."""
    stack = np.array(thumbnails, np.int16)
    return np.rint(100 * np.abs(np.diff(stack, axis=0, prepend=stack[:1])).mean(axis=(1, 2, 3))).astype(int)
