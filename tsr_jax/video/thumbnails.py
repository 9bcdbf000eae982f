"""Thumbnails: tiny copies of a clip's frames, which show its movement at a small part of the cost."""

import cv2
import numpy as np

from tsr_jax.rounding import divide_up


def thumbnail_side(frame_side: int) -> int:
    """Two sevenths of it, rounded up to a multiple of 8: 64 px for 224. Stored weights depend on this."""
    return 8 * divide_up(frame_side, 28)


def shrink(picture: np.ndarray, side: int) -> np.ndarray:
    """(H, W, 3) to (side, side, 3), by averaging."""
    if 2 * side < len(picture) <= 4 * side:
        # Averaging is fast only when it halves. Down to a half, interpolating also leaves no pixel out.
        picture = cv2.resize(picture, (2 * side, 2 * side), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(picture, (side, side), interpolation=cv2.INTER_AREA)
