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
    # The states of a path are the labels, with a blank before, between and after them.
    states = np.zeros(2 * len(labels) + 1, int)
    states[1::2] = labels
    path = _likeliest_path(log_probs, states)
    label_states = np.arange(1, len(states), 2)
    starts = np.searchsorted(path, label_states, "left").tolist()
    ends = np.searchsorted(path, label_states, "right").tolist()
    return list(zip(starts, ends, strict=True))


def _likeliest_path(log_probs: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Each step's index into `states`, by Viterbi's algorithm."""
    may_skip_blank = states[2:] != states[:-2]
    score = np.full(len(states), -np.inf)
    score[0] = 0
    # A state is reached by staying in it, from the one before, or from two before.
    ways = np.full((3, len(states)), -np.inf)
    advances = np.empty((len(log_probs), len(states)), np.int8)
    for step, row in enumerate(log_probs):
        ways[0] = score
        ways[1, 1:] = score[:-1]
        ways[2, 2:] = np.where(may_skip_blank, score[:-2], -np.inf)
        advances[step] = ways.argmax(axis=0)
        score = ways.max(axis=0) + row[states]

    # A path ends in the last blank or the last label.
    state = len(states) - 1
    if state > 0 and score[state - 1] > score[state]:
        state -= 1
    path = np.empty(len(log_probs), int)
    for step in reversed(range(len(log_probs))):
        path[step] = state
        state -= int(advances[step, state])
    return path
