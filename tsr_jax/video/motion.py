"""How much a picture changes, measured on a coarse grid, which averages away a camera's noise."""

import itertools
from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from tsr_jax.video.thumbnails import shrink

SIDE = 24
# The signer moves if, over this long, some cell changes by enough grey levels. On camera, rest gives 2 to 8.
MOVE_SECONDS = 0.1
MOVE_LEVELS = 16


def motion_grid(picture: np.ndarray) -> np.ndarray:
    """(H, W, 3) uint8 to (SIDE, SIDE, 3)."""
    return shrink(picture, SIDE)


def motion_of(grids: Sequence[np.ndarray]) -> np.ndarray:
    """(T,) whole numbers: each frame's mean change from the one before, in hundredths of a grey level."""
    stack = np.array(grids, np.int16)
    return np.rint(100 * np.abs(np.diff(stack, axis=0, prepend=stack[:1])).mean(axis=(1, 2, 3))).astype(int)


def largest_change(before: np.ndarray, after: np.ndarray) -> float:
    return cv2.norm(before, after, cv2.NORM_INF)


def move_levels(clips: Iterable[Iterable[np.ndarray]]) -> float:
    """The change that counts as a move, from signed clips' pictures MOVE_SECONDS apart.

    It is lowered for a corpus whose signing is faint, which would otherwise pass for rest.
    """
    changes: list[float] = []
    for pictures in clips:
        changes += itertools.starmap(largest_change, itertools.pairwise(map(motion_grid, pictures)))
    brisk_move = float(np.quantile(changes or [0], 0.9))
    return min(MOVE_LEVELS, round(brisk_move / 3, 1))
