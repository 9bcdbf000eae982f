"""Where in a clip its labels lie."""

import itertools
from collections.abc import Sequence

import numpy as np


def steps_needed(labels: Sequence[object]) -> int:
    """A step for each label, and a blank between two that are the same."""
    return len(labels) + sum(first == second for first, second in itertools.pairwise(labels))


def label_spans(log_probs: np.ndarray, labels: Sequence[int]) -> list[tuple[int, int]]:
    """Each label's steps, as (first, past the last), on the likeliest CTC path through (steps, classes).

    The labels must have a path.
    """
    states = np.zeros(2 * len(labels) + 1, int)
    states[1::2] = labels
    may_skip = states[2:] != states[:-2]

    score = np.full(len(states), -np.inf)
    score[0] = 0
    options = np.full((3, len(states)), -np.inf)
    moves = np.empty((len(log_probs), len(states)), np.int8)
    for step, row in enumerate(log_probs):
        options[0] = score
        options[1, 1:] = score[:-1]
        options[2, 2:] = np.where(may_skip, score[:-2], -np.inf)
        moves[step] = options.argmax(axis=0)
        score = options.max(axis=0) + row[states]

    state = len(states) - 1 - int(score[::-1][:2].argmax())
    path = np.empty(len(log_probs), int)
    for step in reversed(range(len(log_probs))):
        path[step] = state
        state -= int(moves[step, state])
    label_states = np.arange(1, len(states), 2)
    starts, ends = (np.searchsorted(path, label_states, side).tolist() for side in ("left", "right"))
    return list(zip(starts, ends, strict=True))
