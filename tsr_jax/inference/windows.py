"""Cutting a recording into the windows that the temporal model reads: at rests, and else with an overlap."""

import bisect
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tsr_jax.errors import InputError
from tsr_jax.inference.pieces import Piece
from tsr_jax.video.source import Source

# Holds within a sentence are shorter than a rest. The margin is the stillness kept at a rest's two ends.
REST_SECONDS = 2.0
MARGIN_SECONDS = 0.2


class Window(NamedTuple):
    start: int  # frames from the source's start
    stop: int
    features: np.ndarray  # (kept, c)
    positions: list[int]  # from `start`
    cuts_signing: bool = False  # whether it stops amid signing, so that the next window overlaps it


class Windows:
    """Takes one source's pieces in turn, and holds only the features that a later window may need."""

    def __init__(self, longest: int, fps: float):
        self._longest = longest
        self._rest = REST_SECONDS * fps
        self._margin = round(MARGIN_SECONDS * fps)
        self._positions: list[int] = []
        self._features: list[np.ndarray] = []
        self._start = self._last_move = 0
        self._signing = False

    def add(self, piece: Piece, features: np.ndarray) -> Iterator[Window]:
        self._positions += piece.positions
        self._features.extend(features)
        if piece.last and piece.stop <= self._longest:
            # A clip like those in training is read as they were, with its still ends.
            if piece.moves:
                yield self._window(piece.stop)
            return
        for before, after in piece.moves:
            if before - self._last_move >= self._rest:
                yield from self._close(self._last_move + self._margin)
                self._start = before - self._margin
            self._last_move = after
            self._signing = True
            yield from self._advance(after)
        if piece.last:
            resting = piece.stop - self._last_move >= self._rest
            yield from self._close(self._last_move + self._margin if resting else piece.stop)
        # A move that is yet to be seen may start one kept frame back, and that is less than a window.
        elif piece.stop - self._last_move >= self._rest + self._longest:
            yield from self._close(self._last_move + self._margin)
            self._start = max(0, piece.stop - self._longest - self._margin)
        unused = self._index(self._start)
        del self._positions[:unused], self._features[:unused]

    def _index(self, frame: int) -> int:
        """That of the last kept frame at or before this one."""
        return max(bisect.bisect_right(self._positions, frame) - 1, 0)

    def _window(self, stop: int) -> Window:
        first = self._index(self._start)
        last = self._index(stop - 1)
        start = min(self._positions[first], max(self._start, 0))
        kept = slice(first, last + 1)
        return Window(start, stop, np.array(self._features[kept]), [at - start for at in self._positions[kept]])

    def _advance(self, frame: int) -> Iterator[Window]:
        while frame - self._start > self._longest:
            yield self._window(self._start + self._longest)._replace(cuts_signing=True)
            self._start += self._longest // 2

    def _close(self, stop: int) -> Iterator[Window]:
        if self._signing:
            yield from self._advance(stop)
            yield self._window(stop)
        self._signing = False


def refusing_long_signing(
    stream: Iterator[np.ndarray | Piece | InputError], source: Source, longest: int, fps: float
) -> Iterator[np.ndarray | Piece | InputError]:
    """The stream of `read_pieces`, which ends in a fault as soon as signing outlasts one window."""
    windows = Windows(longest, fps)
    for item in stream:
        if isinstance(item, Piece):
            no_features = np.empty((len(item.positions), 0))
            for window in windows.add(item, no_features):
                if window.cuts_signing:
                    yield _too_long_for_single_sentences(source, window, fps)
                    return
        yield item


def _too_long_for_single_sentences(source: Source, window: Window, fps: float) -> InputError:
    start = source.start + window.start / fps
    seconds = (window.stop - window.start) / fps
    return InputError(
        f"{source.path}: from {start:.1f} s, the signing goes on for over {seconds:.1f} s without a rest. This model "
        "was trained on single sentences, and misreads several in a row. Either cut the video into sentences, or "
        "fine-tune the model on joined ones, with --config.init=MODEL --config.stage1.join=2"
    )
