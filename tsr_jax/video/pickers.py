"""Which frames go through the extractor."""

import numpy as np


def sample_positions(length: int, factor: int, sampling: str, rng: np.random.Generator) -> np.ndarray:
    """The ceil(length / factor) ascending positions that one of the paper's samplers keeps."""
    starts = np.arange(0, length, factor)
    if sampling == "equal":
        return starts
    if sampling == "random":
        return np.sort(rng.choice(length, len(starts), replace=False))
    return starts + rng.integers(factor, size=len(starts)) * (starts + factor <= length)


def follow_motion(motion: np.ndarray, factor: int, phase: float = 0.5) -> np.ndarray:
    """ceil(T / factor) ascending positions at equal steps of cumulative motion, from each frame's (T,) motion.

    `phase` places them within their steps.
    """
    count = -(-len(motion) // factor)
    # Holds carry meaning too, so every frame gets the clip's mean motion as a floor.
    travelled = np.cumsum(motion + (motion.mean() or 1))
    wanted = np.searchsorted(travelled, (np.arange(count) + phase) / count * travelled[-1])
    # A sudden move spans several steps, and their frames go to its neighbours.
    rank = np.arange(count)
    return np.minimum(np.maximum.accumulate(wanted - rank), len(motion) - count) + rank
