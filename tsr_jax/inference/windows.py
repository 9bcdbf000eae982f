"""Cutting a clip into the windows that the temporal model reads: not at all, or at rests and else with an overlap."""

import bisect
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from tsr_jax.inference.extraction import PendingFeature
from tsr_jax.inference.rest import MoveFinder
from tsr_jax.video.pickers import Kept

# Holds within a sentence are shorter than a rest.
REST_SECONDS = 2.0
# The stillness that is kept at a rest's two ends.
MARGIN_SECONDS = 0.2


class Window(NamedTuple):
    start: int  # frames from the clip's start
    stop: int
    features: list[PendingFeature]  # of the kept frames
    positions: list[int]  # of those frames, from `start`
    cuts_signing: bool = False  # whether it stops amid signing, so that the next window overlaps it
    thumbnails: np.ndarray | None = None  # (stop - start, side, side, 3)


class Cutter(Protocol):
    """Is shown one clip's kept frames in order, and gives its windows in order."""

    def see(self, kept: Kept, feature: PendingFeature) -> None: ...

    def is_due(self, length: int) -> bool:
        """Whether to call `cut` after this many frames, in a clip that goes on."""

    def cut(self, length: int, is_last: bool) -> Iterator[Window]:
        """The further windows that the clip's first `length` frames settle."""

    def earliest_start(self) -> int:
        """No later window starts before this frame."""


class WholeClip:
    """Gives one window."""

    def __init__(self) -> None:
        self._positions: list[int] = []
        self._features: list[PendingFeature] = []

    def see(self, kept: Kept, feature: PendingFeature) -> None:
        self._positions.append(kept.position)
        self._features.append(feature)

    def is_due(self, length: int) -> bool:
        return False

    def cut(self, length: int, is_last: bool) -> Iterator[Window]:
        yield Window(0, length, self._features, self._positions)

    def earliest_start(self) -> int:
        return 0


class AtRests:
    """Gives windows of at most `longest` frames that leave out rests. It holds only what a later window may need."""

    def __init__(self, longest: int, fps: float, finder: MoveFinder):
        self._longest = longest
        self._rest = REST_SECONDS * fps
        self._margin = round(MARGIN_SECONDS * fps)
        self._finder = finder
        self._positions: list[int] = []
        self._features: list[PendingFeature] = []
        self._start = 0  # of the next window
        self._last_move = 0
        self._is_signing = False

    def see(self, kept: Kept, feature: PendingFeature) -> None:
        self._positions.append(kept.position)
        self._features.append(feature)
        self._finder.see(kept.position, kept.picture)

    def is_due(self, length: int) -> bool:
        return length % self._longest == 0

    def cut(self, length: int, is_last: bool) -> Iterator[Window]:
        moves = self._finder.take_moves()
        if is_last and not self._finder.has_compared:
            # One look at a clip cannot tell that it is still.
            moves.append((0, length - 1))
        if is_last and length <= self._longest:
            # A clip like those in training is read as they were, with its still ends.
            if moves:
                yield self._window(length)
            return

        for before, after in moves:
            yield from self._follow_move(before, after)
        still_frames = length - self._last_move
        if is_last:
            ends_at_rest = still_frames >= self._rest
            yield from self._end_signing(self._last_move + self._margin if ends_at_rest else length)
        elif still_frames >= self._rest + self._longest:
            # A move that is yet to be seen may start one kept frame back, and that is less than a window.
            yield from self._end_signing(self._last_move + self._margin)
            self._start = max(0, length - self._longest - self._margin)
        unused = self._index(self._start)
        del self._positions[:unused]
        del self._features[:unused]

    def earliest_start(self) -> int:
        return min(self._positions[0], max(self._start, 0))

    def _follow_move(self, before: int, after: int) -> Iterator[Window]:
        """The signer moved between these two frames."""
        if before - self._last_move >= self._rest:
            yield from self._end_signing(self._last_move + self._margin)
            self._start = before - self._margin
        self._last_move = after
        self._is_signing = True
        yield from self._advance(after)

    def _end_signing(self, stop: int) -> Iterator[Window]:
        if self._is_signing:
            yield from self._advance(stop)
            yield self._window(stop)
        self._is_signing = False

    def _advance(self, frame: int) -> Iterator[Window]:
        """Gives windows that overlap by half, until the next can reach this frame."""
        while frame - self._start > self._longest:
            yield self._window(self._start + self._longest)._replace(cuts_signing=True)
            self._start += self._longest // 2

    def _window(self, stop: int) -> Window:
        first = self._index(self._start)
        kept = slice(first, self._index(stop - 1) + 1)
        start = min(self._positions[first], max(self._start, 0))
        positions = [position - start for position in self._positions[kept]]
        return Window(start, stop, self._features[kept], positions)

    def _index(self, frame: int) -> int:
        """That of the last kept frame at or before this one."""
        return max(bisect.bisect_right(self._positions, frame) - 1, 0)
