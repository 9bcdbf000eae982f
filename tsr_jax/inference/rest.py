"""Telling a signer who moves from one who rests, whatever the video's noise and the signer's size in it."""

from typing import NamedTuple

import cv2
import numpy as np

from tsr_jax.video.motion import MOVE_LEVELS, MOVE_SECONDS, SIDE
from tsr_jax.video.thumbnails import shrink

FINEST_SIDE = 4 * SIDE
# What moves should span this many cells: larger cells dilute it, and smaller ones take breathing for signing.
CELLS_ACROSS = 12
# Less change than this is rounding, and more than that is never noise.
LEAST_LEVELS = 4
MOST_NOISE_LEVELS = 3 * MOVE_LEVELS
# Noise stays within this multiple of the upper quartile of the differences between neighbouring cells' changes.
NOISE_MULTIPLE = 5


class _Change(NamedTuple):
    """Between two frames."""

    frames: tuple[int, int]
    peaks: list[float]  # for each grid, the largest change of a cell in grey levels, or 0 if that is noise


class MoveFinder:
    """Looks at one video's frames in order. Memory does not grow, so long as `take_moves` is called now and then."""

    def __init__(self, frame_side: int, fps: float, move_levels: float):
        self._sides = sorted({min(side, frame_side) for side in (SIDE, 2 * SIDE, FINEST_SIDE)})
        self._gap = MOVE_SECONDS * fps
        self._move_levels = move_levels
        self._least_levels = min(LEAST_LEVELS, move_levels)
        self._last: tuple[int, np.ndarray] | None = None
        self._changes: list[_Change] = []
        # For each size in the finest grid's cells, the summed peaks of the changes of that size so far.
        self._by_size = np.zeros(self._sides[-1] + 1)
        self.has_compared = False

    def see(self, index: int, picture: np.ndarray) -> None:
        """Takes frame `index` as (side, side, 3) uint8."""
        if self._last and index - self._last[0] < self._gap:
            return
        cells = _on_grid(picture, self._sides[-1]).astype(np.float32)
        if self._last:
            before, earlier_cells = self._last
            self._compare((before, index), cells - earlier_cells)
        self._last = index, cells

    def _compare(self, frames: tuple[int, int], difference: np.ndarray) -> None:
        peaks = [self._peak_above_noise(_on_grid(difference, side)) for side in self._sides]
        self._changes.append(_Change(frames, peaks))
        self.has_compared = True
        if peaks[-1]:
            strong = (np.abs(difference) >= peaks[-1] / 2).astype(np.uint8)
            _, _, values, rows = cv2.boundingRect(strong.reshape(len(strong), -1))
            self._by_size[max(rows, values // 3)] += peaks[-1]

    def _peak_above_noise(self, difference: np.ndarray) -> float:
        peak = cv2.norm(difference, cv2.NORM_INF)
        if peak < self._least_levels:
            return 0.0
        if peak > MOST_NOISE_LEVELS:
            return peak
        # Noise differs from cell to cell, all over the picture. Movement is smooth, or in a small part of it.
        roughness = cv2.absdiff(difference[:, 1:], difference[:, :-1])
        is_noise = np.count_nonzero(NOISE_MULTIPLE * roughness >= peak) > roughness.size / 4
        return 0.0 if is_noise else peak

    def take_moves(self) -> list[tuple[int, int]]:
        """The pairs of frames between which the signer moved, of those seen since the last call."""
        grid, levels = self._standard()
        moves = [change.frames for change in self._changes if change.peaks[grid] and change.peaks[grid] >= levels]
        self._changes = []
        return moves

    def _standard(self) -> tuple[int, float]:
        """The grid that suits the size of what has moved so far, and the change of a cell that counts as a move."""
        totals = np.cumsum(self._by_size)
        median_size = max(int(np.searchsorted(totals, totals[-1] / 2)), 1)
        wanted = CELLS_ACROSS * self._sides[-1] / median_size
        grid = min(int(np.searchsorted(self._sides, wanted)), len(self._sides) - 1)
        return grid, self._move_levels * min(self._sides[grid] / wanted, 1)


def _on_grid(values: np.ndarray, side: int) -> np.ndarray:
    return values if len(values) == side else shrink(values, side)
