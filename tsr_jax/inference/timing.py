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
    """Adds a window's glosses to those of the windows before, which it overlaps from `start` to `previous_end`.

    The seam is the gloss that both give nearest the middle of the overlap, so that small differences in their timing
    neither lose nor double one. Without such a gloss it is the middle itself.
    """
    seam = (start + previous_end) / 2
    shared = [
        (abs(_middle(new) - seam) + abs(_middle(new) - _middle(glosses[old])), old + 1, index + 1)
        for old in range(bisect.bisect(glosses, start, key=_middle), len(glosses))
        for index, new in enumerate(found)
        if new.gloss == glosses[old].gloss and abs(_middle(new) - _middle(glosses[old])) <= SAME_SECONDS
    ]
    distance, keep, skip = min(shared, default=(np.inf, 0, 0))
    # Near its ends a window lacks context, so a gloss shared only there is no good seam.
    if distance > (previous_end - start) / 4 + SAME_SECONDS:
        keep, skip = (bisect.bisect(each, seam, key=_middle) for each in (glosses, found))
    del glosses[keep:]
    for gloss in found[skip:]:
        earliest = max(gloss.start, glosses[-1].end if glosses else 0)
        glosses.append(gloss._replace(start=earliest, end=max(gloss.end, round(earliest + 0.001, 3))))
