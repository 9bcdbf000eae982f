"""Glosses in time: how long each lasts, and which of two overlapping windows it is taken from."""

import bisect

import numpy as np

from tsr_jax.inference.transcript import Gloss

# CTC emits a gloss at a step or two. The sign reaches this much further each way, unless it meets its neighbour.
REACH_SECONDS = 0.2
# Two windows mean the same sign if they give one gloss this close in time.
SAME_SECONDS = 0.4


def widen(spans: np.ndarray, duration: float) -> np.ndarray:
    """The (glosses, 2) start and end of each sign, from those of its emission, in a clip of `duration` seconds."""
    borders = np.concatenate([[0], (spans[:-1, 1] + spans[1:, 0]) / 2, [duration]])
    return np.clip(spans + np.array([-REACH_SECONDS, REACH_SECONDS]), borders[:-1, None], borders[1:, None])


def _middle(gloss: Gloss) -> float:
    return (gloss.start + gloss.end) / 2


def stitch(glosses: list[Gloss], found: list[Gloss], start: float, previous_end: float) -> None:
    """Adds a window's glosses to those of the windows before, which it overlaps from `start` to `previous_end`."""
    kept, skipped = _seam(glosses, found, start, previous_end)
    del glosses[kept:]
    for gloss in found[skipped:]:
        earliest = max(gloss.start, glosses[-1].end if glosses else 0)
        glosses.append(gloss._replace(start=earliest, end=max(gloss.end, round(earliest + 0.001, 3))))


def _seam(glosses: list[Gloss], found: list[Gloss], start: float, previous_end: float) -> tuple[int, int]:
    """How many of the earlier glosses, and how many of those found, lie before the seam.

    The seam is the gloss that both give nearest the middle of the overlap, so that small differences in their timing
    neither lose nor double one. Without such a gloss it is the middle itself.
    """
    middle = (start + previous_end) / 2
    shared = []
    for old_index in range(bisect.bisect(glosses, start, key=_middle), len(glosses)):
        old = glosses[old_index]
        for new_index, new in enumerate(found):
            apart = abs(_middle(new) - _middle(old))
            if new.gloss == old.gloss and apart <= SAME_SECONDS:
                shared.append((abs(_middle(new) - middle) + apart, old_index + 1, new_index + 1))
    distance, kept, skipped = min(shared, default=(np.inf, 0, 0))
    # Near its ends a window lacks context, so a gloss shared only there is no good seam.
    if distance <= (previous_end - start) / 4 + SAME_SECONDS:
        return kept, skipped
    return bisect.bisect(glosses, middle, key=_middle), bisect.bisect(found, middle, key=_middle)
