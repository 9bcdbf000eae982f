"""The batch plan: what each training step reads, as a pure function of seed, step and clip lengths."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tsr_jax.data.distortion import Distortion
from tsr_jax.video.pickers import follow_motion, sample_positions

SHAPE_SAMPLES = 2000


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
        return -(-stretched // self.multiple) * self.multiple


class ClipPlan(NamedTuple):
    clip: int  # among the training clips
    frames: np.ndarray  # (time,), the stored frame that each step of the stretched clip shows
    kept: np.ndarray  # (ceil(time / factor),), the steps that go through the extractor
    corner: tuple[int, int]
    flip: bool
    distortion: Distortion | None = None


class BatchShape(NamedTuple):
    """One compiled shape, in kept frames."""

    total: int
    longest: int


class BatchPlan:
    """Plans any step on its own, so the step number is all that resuming needs.

    With `max_factor`, each clip draws its own factor, from `factor` up. With each clip's `motion`, the kept frames
    follow that, and `sampling` is not used. An epoch is one pass over the clips, or more if those have fewer
    frames than `epoch_frames`.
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
        max_factor: int = 0,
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
        self.motion = motion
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
            factor = int(self._factors(rng, ()))
            if self.motion:
                travelled = np.cumsum(self.motion[clip])[frames]
                kept = follow_motion(np.diff(travelled, prepend=travelled[0]), factor, rng.random())
            else:
                kept = sample_positions(length, factor, self.sampling, rng)
            top, left = rng.integers(self.margin + 1, size=2).tolist()
            flip = rng.random() < self.augmentation.flip
            plans.append(ClipPlan(clip, frames, kept, (top, left), flip, self.augmentation.distortion(distortion_rng)))
        return plans

    def _factors(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.integers(self.factor, self.max_factor + 1, shape) if self.max_factor else np.full(shape, self.factor)

    def rows[T](self, clips: Sequence[T]) -> list[Sequence[T]]:
        """The clips of a batch in groups, each of which the temporal model reads end to end as one."""
        return [clips[start : start + self.join] for start in range(0, len(clips), self.join)]

    def shape_of(self, clips: list[ClipPlan]) -> BatchShape:
        total = sum(len(clip.kept) for clip in clips)
        longest = max(sum(-(-len(clip.frames) // self.factor) for clip in row) for row in self.rows(clips))
        return next(shape for shape in self.shapes if total <= shape.total and longest <= shape.longest)

    def _choose_shapes(self, count: int) -> list[BatchShape]:
        """At most `count` shapes, smallest first: the worst case, and those that save most on sample batches."""
        worst = np.sort(-(-self.augmentation.lengths(self.lengths, 1.0) // self.factor))[-self.batch_size :]
        # A fixed seed, so that runs with other seeds share their compiled steps.
        rng = np.random.default_rng(0)
        lengths = np.array([rng.choice(self.lengths, self.batch_size, replace=False) for _ in range(SHAPE_SAMPLES)])
        lengths = self.augmentation.lengths(lengths, rng.uniform(-1, 1, lengths.shape))
        totals = (-(-lengths // self._factors(rng, lengths.shape))).sum(axis=1)
        longests = np.max([np.sum(row, axis=0) for row in self.rows([*-(-lengths.T // self.factor)])], axis=0)

        candidates = [
            BatchShape(int(total), int(np.quantile(longests[totals <= total], share, method="higher")))
            for total in np.unique(np.quantile(totals, np.linspace(0, 1, 101), method="higher"))
            for share in (0.8, 0.95, 1.0)
        ]

        def costs(shape: BatchShape) -> np.ndarray:
            # A padded step of the temporal model costs far less than a filler frame.
            cost = shape.total + 0.2 * self.batch_size / self.join * shape.longest
            return np.where((totals <= shape.total) & (longests <= shape.longest), cost, np.inf)

        shapes = {BatchShape(int(worst.sum()), int(worst[-self.join :].sum()))}
        paid = costs(*shapes)
        offers = np.array([costs(shape) for shape in candidates])
        for _ in range(count - 1):
            best = int(np.minimum(offers, paid).sum(axis=1).argmin())
            if (offers[best] < paid).any():
                shapes.add(candidates[best])
                paid = np.minimum(offers[best], paid)
        return sorted(shapes)
