"""Which frames of a clip go through the extractor, in inference and in training."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tsr_jax.rounding import divide_up
from tsr_jax.video.motion import motion_grid, motion_of


class Kept(NamedTuple):
    position: int  # among the clip's frames
    picture: np.ndarray  # (H, W, 3) uint8


class Picker:
    """Keeps one frame in `factor` of one clip, which it is offered in order."""

    def __init__(self, factor: int):
        self.factor = factor

    def needs(self, position: int) -> bool:
        """Whether it must see this frame. One that it need not see is never converted or resized."""
        raise NotImplementedError

    def offer(self, position: int, picture: np.ndarray) -> list[Kept]:
        """Takes a frame that it needs, and gives those that it now knows it will keep."""
        raise NotImplementedError

    def settle(self) -> list[Kept]:
        """Decides on any frames that it still holds."""
        return []

    def draw(self, motion: np.ndarray, sampling: str, rng: np.random.Generator) -> np.ndarray:
        """The ceil(T / factor) ascending positions to train on, in a clip whose frames have this (T,) motion."""
        raise NotImplementedError

    def pick(self, pictures: Sequence[np.ndarray] | np.ndarray) -> list[Kept]:
        """What it keeps of a whole clip."""
        kept = []
        for position, picture in enumerate(pictures):
            if self.needs(position):
                kept += self.offer(position, picture)
        return kept + self.settle()


class EvenPicker(Picker):
    """Keeps the frames 0, n, 2n, and so on."""

    def needs(self, position: int) -> bool:
        return position % self.factor == 0

    def offer(self, position: int, picture: np.ndarray) -> list[Kept]:
        return [Kept(position, picture)]

    def draw(self, motion: np.ndarray, sampling: str, rng: np.random.Generator) -> np.ndarray:
        return sample_positions(len(motion), self.factor, sampling, rng)


class MotionPicker(Picker):
    """Keeps frames at equal steps of motion."""

    def __init__(self, factor: int):
        super().__init__(factor)
        self._held: list[Kept] = []

    def needs(self, position: int) -> bool:
        return True

    def offer(self, position: int, picture: np.ndarray) -> list[Kept]:
        self._held.append(Kept(position, picture))
        return []

    def settle(self) -> list[Kept]:
        held = self._held
        self._held = []
        motion = motion_of([motion_grid(frame.picture) for frame in held])
        return [held[index] for index in follow_motion(motion, self.factor)]

    def draw(self, motion: np.ndarray, sampling: str, rng: np.random.Generator) -> np.ndarray:
        return follow_motion(motion, self.factor, phase=rng.random())


def sample_positions(length: int, factor: int, sampling: str, rng: np.random.Generator) -> np.ndarray:
    """The ceil(length / factor) ascending positions that one of the paper's samplers keeps."""
    starts = np.arange(0, length, factor)
    if sampling == "equal":
        return starts
    if sampling == "random":
        return np.sort(rng.choice(length, len(starts), replace=False))
    offsets = rng.integers(factor, size=len(starts))
    is_whole_group = starts + factor <= length
    return np.where(is_whole_group, starts + offsets, starts)


def follow_motion(motion: np.ndarray, factor: int, phase: float = 0.5) -> np.ndarray:
    """ceil(T / factor) ascending positions at equal steps of cumulative motion, from each frame's (T,) motion.

    `phase` places them within their steps.
    """
    count = divide_up(len(motion), factor)
    rank = np.arange(count)
    # Holds carry meaning too, so every frame gets the clip's mean motion as a floor.
    floor = motion.mean() or 1
    travelled = np.cumsum(motion + floor)
    wanted = np.searchsorted(travelled, (rank + phase) / count * travelled[-1])
    # A sudden move spans several steps, and their frames go to its neighbours.
    skipped_before = np.maximum.accumulate(wanted - rank)
    return np.minimum(skipped_before, len(motion) - count) + rank
