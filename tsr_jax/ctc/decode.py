"""From one clip's log-probabilities to its labels, on the host."""

import heapq

import numpy as np

Labels = tuple[int, ...]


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

    # For each prefix, the probability of its paths that end in a blank, and in its last label.
    beam: dict[Labels, tuple[float, float]] = {(): (1.0, 0.0)}
    for row, labels in zip(probs, likeliest.tolist(), strict=True):
        chance = row.item
        grown = {}
        for prefix, (blank, label) in beam.items():
            in_label = 0.0
            if prefix:
                parent = prefix[:-1]
                last = prefix[-1]
                entering = _mass_before(parent, beam[parent], last) if parent in beam else 0.0
                in_label = (label + entering) * chance(last)
            grown[prefix] = ((blank + label) * chance(0), in_label)

        floor = min(map(sum, grown.values())) if len(grown) == width else 0.0
        labels.sort(key=chance, reverse=True)
        for prefix, masses in beam.items():
            for last in labels:
                if sum(masses) * chance(last) <= floor:
                    break
                grown.setdefault((*prefix, last), (0.0, _mass_before(prefix, masses, last) * chance(last)))

        best = heapq.nlargest(width, grown.items(), key=lambda item: sum(item[1]))
        # Rescaling each step keeps plain probabilities from underflowing.
        scale = sum(best[0][1])
        beam = {prefix: (blank / scale, label / scale) for prefix, (blank, label) in best}
    return next(iter(beam))


def _mass_before(prefix: Labels, masses: tuple[float, float], label: int) -> float:
    """The probability of the paths of `prefix` that `label` can extend."""
    return masses[0] if prefix and prefix[-1] == label else masses[0] + masses[1]
