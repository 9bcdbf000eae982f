"""Cutting long recordings, and joining what the windows give."""

import itertools

import numpy as np
import pytest

from tsr_jax.inference.timing import stitch
from tsr_jax.inference.transcript import Gloss
from tsr_jax.inference.windows import AtRests
from tsr_jax.video.motion import move_levels
from tsr_jax.video.pickers import Kept

FPS = 10
LONGEST = 40


class KnownMoves:
    """A `MoveFinder` that is told whether the signer moves into each frame."""

    has_compared = True

    def __init__(self, moving, factor):
        self.moving = moving
        self.factor = factor
        self.moves = []

    def see(self, frame, _):
        if frame and any(self.moving[frame - self.factor + 1 : frame + 1]):
            self.moves.append((frame - self.factor, frame))

    def take_moves(self):
        moves = self.moves
        self.moves = []
        return moves


def cut(moving, factor=1):
    """The windows of a recording. A frame's feature is its number."""
    cutter = AtRests(LONGEST, FPS, KnownMoves(moving, factor))
    found = []
    held = 0
    for frame in range(len(moving)):
        if frame and cutter.is_due(frame):
            found += cutter.cut(frame, is_last=False)
            held = max(held, len(cutter._features))
        if frame % factor == 0:
            cutter.see(Kept(frame, None), frame)
    found += cutter.cut(len(moving), is_last=True)
    assert held <= 4 * LONGEST
    for window in found:
        assert window.features == list(range(window.start, window.stop, factor))
    return [(window.start, window.stop) for window in found]


def test_hand_solved_cases():
    assert cut([0] * 25 + [1] * 5 + [0] * 10) == [(0, 40)]
    assert cut([0] * 15) == cut([0] * 30) == cut([0] * 500) == []
    assert cut([1] * 90) == [(0, 40), (20, 60), (40, 80), (60, 90)]
    assert cut([0] * 5 + [1] * 10 + [0] * 300 + [1] * 10 + [0] * 30) == [(0, 16), (312, 326)]


@pytest.mark.parametrize("factor", [1, 3])
def test_windows_cover_every_move_and_no_rest(factor):
    rng = np.random.default_rng(0)
    for _ in range(100):
        runs = rng.integers(1, 130, 9)
        moving = np.repeat(np.arange(9) % 2 == rng.integers(2), runs)
        covered = np.zeros(len(moving), bool)
        for start, stop in cut(moving.tolist(), factor):
            assert 0 < stop - start <= LONGEST + factor
            covered[start:stop] = True
        assert covered[:-factor][moving[:-factor]].all()
        for start, stop in itertools.pairwise([0, *np.cumsum(runs)]):
            assert moving[start] or stop - start < 30 or not covered[start + 9 : stop - 9].any()


def test_faint_signing_is_not_taken_for_rest():
    def flicker(levels):
        return [np.full((24, 24, 3), levels * (frame % 2), np.uint8) for frame in range(9)]

    assert (move_levels([flicker(200)]), move_levels([flicker(9)]), move_levels([flicker(9)[:1]])) == (16, 3, 0)


def test_no_gloss_is_lost_or_doubled_at_a_seam():
    rng = np.random.default_rng(0)
    for _ in range(200):
        times = np.cumsum(rng.uniform(0.7, 1.5, 30))
        names = rng.choice(list("AB"), 30).tolist()
        glosses = []
        for start in np.arange(0, times[-1], 4):
            # Each window times the signs a little differently, and misreads those at its ends.
            jittered = zip(names, times + rng.uniform(-0.15, 0.15, 30), strict=True)
            found = [
                Gloss("?" if (start and time < start + 0.5) or time > start + 7.5 else name, time - 0.1, time + 0.1, 1)
                for name, time in jittered
                if start <= time < start + 8
            ]
            stitch(glosses, found, start, start + 4 if start else 0)
        assert [gloss.gloss for gloss in glosses] == names
        assert all(first.end <= second.start for first, second in itertools.pairwise(glosses))
