"""The batch plan: what each training step reads, as a pure function of seed, step and clip lengths."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tsr_jax.data.distortion import Distortion
from tsr_jax.rounding import divide_up, round_up
from tsr_jax.video.pickers import EvenPicker, Picker

SHAPE_SAMPLES = 2000
# What a padded step of the temporal model costs, in filler frames.
STEP_COST = 0.2


@dataclass(frozen=True)
class Augmentation:
    flip: float  # the chance of mirroring a clip
    stretch: float  # the most that a clip's length changes, as a share
    min_frames: int
    max_frames: int  # 0 for no bound
    multiple: int
    # The most by which each part of a `Distortion` departs from none, either way.
    scale: float = 0.0
    rotation: float = 0.0
    shift: float = 0.0
    brightness: float = 0.0
    contrast: float = 0.0

    def distortion(self, rng: np.random.Generator) -> Distortion | None:
        bounds = np.array([self.scale, self.rotation, self.shift, self.shift, self.contrast, self.brightness])
        if not bounds.any():
            return None
        scale, degrees, right, down, gain, offset = rng.uniform(-bounds, bounds).tolist()
        return Distortion(1 + scale, degrees, (right, down), 1 + gain, offset, repeats_edge=rng.random() < 0.5)

    def lengths(self, frames: np.ndarray, draws: np.ndarray | float) -> np.ndarray:
        """New lengths for clips of `frames` frames, given draws in [-1, 1]."""
        stretched = np.clip((frames * (1 + self.stretch * draws)).astype(int), self.min_frames, self.max_frames or None)
        return round_up(stretched, self.multiple)


class ClipPlan(NamedTuple):
    clip: int  # among the training clips
    frames: np.ndarray  # (time,), the stored frame that each step of the stretched clip shows
    kept: np.ndarray  # (ceil(time / factor),), the steps that go through the extractor
    corner: tuple[int, int]
    flip: bool
    distortion: Distortion | None = None


class BatchShape(NamedTuple):
    """One compiled shape, in kept frames."""

    total: int  # of all clips
    longest: int  # of one row


class BatchPlan:
    """Plans any step on its own, so the step number is all that resuming needs.

    With `max_factor`, each clip draws its own factor, from `factor` up. The `picker` draws the kept frames, by
    `sampling` or by each clip's `motion`. An epoch is one pass over the clips, or more if those have fewer frames than
    `epoch_frames`.
    """

    def __init__(
        self,
        lengths: np.ndarray,
        *,
        seed: tuple[int, ...],
        batch_size: int,
        augmentation: Augmentation,
        margin: int,
        shapes: int,
        factor: int = 1,
        sampling: str = "equal",
        join: int = 1,
        max_factor: int | None = None,
        picker: type[Picker] = EvenPicker,
        motion: Sequence[np.ndarray] = (),
        epoch_frames: int = 0,
    ):
        self.lengths = lengths
        self.seed = seed
        self.augmentation = augmentation
        self.margin = margin
        self.factor = factor
        self.sampling = sampling
        self.join = join
        self.max_factor = max_factor
        self.picker = picker
        self.motion = motion or [np.zeros(length, int) for length in lengths]
        self.batch_size = min(batch_size, len(lengths))
        self.steps_per_pass = math.ceil(len(lengths) / self.batch_size)
        self.steps_per_epoch = max(self.steps_per_pass, math.ceil(epoch_frames / (lengths.mean() * self.batch_size)))
        self.shapes = self._choose_shapes(shapes)

    def rng(self, purpose: str, number: int) -> np.random.Generator:
        return np.random.default_rng([*self.seed, number, *purpose.encode()])

    def clips(self, step: int) -> list[ClipPlan]:
        passes, batch = divmod(step, self.steps_per_pass)
        order = self.rng("order", passes).permutation(len(self.lengths))
        # The last batch of a pass is filled from its first.
        chosen = order.take(np.arange(self.batch_size) + batch * self.batch_size, mode="wrap")
        rng = self.rng("clips", step)
        stretched = self.augmentation.lengths(self.lengths[chosen], rng.uniform(-1, 1, len(chosen)))
        distortion_rng = self.rng("distortions", step)
        plans = []
        for clip, length in zip(chosen.tolist(), stretched.tolist(), strict=True):
            frames = np.sort(rng.choice(self.lengths[clip], length, replace=length > self.lengths[clip]))
            picker = self.picker(int(self._factors(rng, ())))
            kept = picker.draw(self._motion_between(clip, frames), self.sampling, rng)
            top, left = rng.integers(self.margin + 1, size=2).tolist()
            flip = rng.random() < self.augmentation.flip
            plans.append(ClipPlan(clip, frames, kept, (top, left), flip, self.augmentation.distortion(distortion_rng)))
        return plans

    def _motion_between(self, clip: int, frames: np.ndarray) -> np.ndarray:
        """The (time,) motion of a clip that shows just these of its stored frames."""
        travelled = np.cumsum(self.motion[clip])[frames]
        return np.diff(travelled, prepend=travelled[0])

    def _factors(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        if self.max_factor is None:
            return np.full(shape, self.factor)
        return rng.integers(self.factor, self.max_factor + 1, shape)

    def rows[T](self, clips: Sequence[T]) -> list[Sequence[T]]:
        """The clips of a batch in groups, each of which the temporal model reads end to end as one."""
        return [clips[start : start + self.join] for start in range(0, len(clips), self.join)]

    def shape_of(self, clips: list[ClipPlan]) -> BatchShape:
        """The smallest of the plan's shapes that holds these clips."""
        total = sum(len(clip.kept) for clip in clips)
        room = [divide_up(len(clip.frames), self.factor) for clip in clips]
        longest = max(sum(row) for row in self.rows(room))
        return next(shape for shape in self.shapes if total <= shape.total and longest <= shape.longest)

    def _choose_shapes(self, count: int) -> list[BatchShape]:
        """At most `count` shapes, smallest first: the worst case, and those that save most on sample batches."""
        totals, longests = self._sample_needs()

        def costs(shape: BatchShape) -> np.ndarray:
            """What each sample batch would cost in this shape, and infinity where it does not fit."""
            cost = shape.total + STEP_COST * self.batch_size / self.join * shape.longest
            return np.where((totals <= shape.total) & (longests <= shape.longest), cost, np.inf)

        candidates = _candidate_shapes(totals, longests)
        offers = np.array([costs(shape) for shape in candidates])
        worst = self._worst_shape()
        chosen = {worst}
        paid = costs(worst)
        for _ in range(count - 1):
            best = int(np.minimum(offers, paid).sum(axis=1).argmin())
            if (offers[best] < paid).any():
                chosen.add(candidates[best])
                paid = np.minimum(offers[best], paid)
        return sorted(chosen)

    def _worst_shape(self) -> BatchShape:
        """That of the longest clips, stretched the most."""
        kept = np.sort(divide_up(self.augmentation.lengths(self.lengths, 1.0), self.factor))
        largest = kept[-self.batch_size :]
        return BatchShape(int(largest.sum()), int(largest[-self.join :].sum()))

    def _sample_needs(self) -> tuple[np.ndarray, np.ndarray]:
        """The (samples,) `total` and `longest` of random batches."""
        # A fixed seed, so that runs with other seeds share their compiled steps.
        rng = np.random.default_rng(0)
        lengths = np.array([rng.choice(self.lengths, self.batch_size, replace=False) for _ in range(SHAPE_SAMPLES)])
        lengths = self.augmentation.lengths(lengths, rng.uniform(-1, 1, lengths.shape))
        totals = divide_up(lengths, self._factors(rng, lengths.shape)).sum(axis=1)
        room_by_clip = list(divide_up(lengths.T, self.factor))
        room_by_row = [np.sum(row, axis=0) for row in self.rows(room_by_clip)]
        return totals, np.max(room_by_row, axis=0)


def _candidate_shapes(totals: np.ndarray, longests: np.ndarray) -> list[BatchShape]:
    """For each percentile of the totals, shapes that hold most or all of the sample batches up to it."""
    candidates = []
    for total in np.unique(np.quantile(totals, np.linspace(0, 1, 101), method="higher")):
        for share in (0.8, 0.95, 1.0):
            longest = np.quantile(longests[totals <= total], share, method="higher")
            candidates.append(BatchShape(int(total), int(longest)))
    return candidates
