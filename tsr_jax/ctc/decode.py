"""From one clip's log-probabilities to its labels, on the host."""

import heapq
from collections.abc import Callable

import numpy as np

Labels = tuple[int, ...]
# For each prefix, the probability of its paths that end in a blank, and of those that end in its last label.
Beam = dict[Labels, tuple[float, float]]


def decode(log_probs: np.ndarray, beam_width: int) -> Labels:
    """Labels for (steps, classes). A width of 1 means greedy decoding."""
    return greedy(log_probs) if beam_width == 1 else beam_search(log_probs, beam_width)


def greedy(log_probs: np.ndarray) -> Labels:
    """The best class of each step in (steps, classes), less repeats and blanks."""
    path = log_probs.argmax(axis=1)
    return tuple(path[(path != 0) & (np.diff(path, prepend=0) != 0)].tolist())


def beam_search(log_probs: np.ndarray, width: int) -> Labels:
    """Prefix beam search over (steps, classes), with no language model.

    The result is that of extending every prefix by every class: only extensions that cannot reach the beam are skipped.
    """
    probs = np.exp(log_probs.astype(np.float64))
    # One more than the width, since a prefix's own last label can extend it only after a blank.
    count = min(width + 1, probs.shape[1] - 1)
    likeliest = np.argpartition(-probs[:, 1:], count - 1, axis=1)[:, :count] + 1

    beam: Beam = {(): (1.0, 0.0)}
    for row, labels in zip(probs, likeliest.tolist(), strict=True):
        grown = _stay(beam, row.item)
        _extend(grown, beam, row.item, labels, width)
        beam = _best(grown, width)
    return next(iter(beam))


def _stay(beam: Beam, chance: Callable[[int], float]) -> Beam:
    """The same prefixes one step on. `chance` gives that step's probability of a class."""
    grown = {}
    for prefix, (in_blank, in_label) in beam.items():
        now_in_label = 0.0
        if prefix:
            parent = prefix[:-1]
            last = prefix[-1]
            entering = _mass_before(parent, beam[parent], last) if parent in beam else 0.0
            now_in_label = (in_label + entering) * chance(last)
        grown[prefix] = ((in_blank + in_label) * chance(0), now_in_label)
    return grown


def _extend(grown: Beam, beam: Beam, chance: Callable[[int], float], labels: list[int], width: int) -> None:
    """Adds to `grown` each prefix of `beam` with one more of `labels`, if that could be among the best."""
    floor = min(map(sum, grown.values())) if len(grown) == width else 0.0
    labels = sorted(labels, key=chance, reverse=True)
    for prefix, masses in beam.items():
        for label in labels:
            if sum(masses) * chance(label) <= floor:
                break
            grown.setdefault((*prefix, label), (0.0, _mass_before(prefix, masses, label) * chance(label)))


def _best(beam: Beam, width: int) -> Beam:
    """The likeliest prefixes, in order. Rescaling them keeps plain probabilities from underflowing."""
    prefixes = heapq.nlargest(width, beam, key=lambda prefix: sum(beam[prefix]))
    scale = sum(beam[prefixes[0]])
    return {prefix: (beam[prefix][0] / scale, beam[prefix][1] / scale) for prefix in prefixes}


def _mass_before(prefix: Labels, masses: tuple[float, float], label: int) -> float:
    """The probability of the paths of `prefix` that `label` can extend."""
    return masses[0] if prefix and prefix[-1] == label else masses[0] + masses[1]
