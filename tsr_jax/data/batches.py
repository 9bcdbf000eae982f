"""Turning the plan of a step into packed arrays."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tsr_jax.ctc.align import steps_needed
from tsr_jax.data.plan import BatchPlan, BatchShape, ClipPlan
from tsr_jax.models.base_model import Pack
from tsr_jax.rounding import divide_up
from tsr_jax.video.thumbnails import thumbnail_side


class Targets(NamedTuple):
    """Skipped frames that are extracted all the same, to be compared with their rebuilt features."""

    slots: np.ndarray  # (clips, n), each one's row among the packs' features
    positions: np.ndarray  # (clips, n), its place in its clip
    lengths: np.ndarray  # (clips,)


class Batch(NamedTuple):
    packs: tuple[Pack, ...]  # frames that pass gradients, then any that do not
    slots: np.ndarray  # (clips, kept), each kept frame's row among the packs' features
    positions: np.ndarray  # (clips, kept), its place in its clip
    lengths: np.ndarray  # (clips,), frames kept
    dense_lengths: np.ndarray  # (clips,), steps to rebuild
    labels: np.ndarray  # (clips, n)
    label_lengths: np.ndarray  # (clips,)
    # For a loss against the true features: every frame's row, (clips, kept * factor), and the (clips,) counts.
    dense: tuple[np.ndarray, np.ndarray] | None = None
    features: np.ndarray | None = None  # (frames, c), in the place of `packs` where they were extracted ahead
    thumbnails: np.ndarray | None = None  # (clips, kept * factor, side, side, 3)
    targets: Targets | None = None


class Share(NamedTuple):
    """Every pack is cut evenly among the devices, and this host feeds those from `first` up to `stop`."""

    first: int
    stop: int
    devices: int


class _Space(NamedTuple):
    """Where a batch's frames go. A slot is a row among all hosts' packs, one pack after another."""

    packs: tuple[Pack, ...]
    slots: np.ndarray  # (frames,)
    places: dict[int, np.ndarray]  # for each slot that this host holds, its (side, side, 3) view into `packs`


Read = Callable[[ClipPlan, list[int]], Iterable[np.ndarray]]  # a clip's (H, W, 3) pictures at these stored positions
ONE_DEVICE = Share(0, 1, 1)
NO_CLIP = ClipPlan(0, np.zeros(0, int), np.zeros(0, int), (0, 0), False)


def pad_rows(rows: Sequence[Sequence[int] | np.ndarray], size: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows of any length as one (rows, size) int32 array padded with zeros, and their (rows,) lengths."""
    padded = np.zeros((len(rows), size), np.int32)
    for target, row in zip(padded, rows, strict=True):
        target[: len(row)] = row
    return padded, np.array([len(row) for row in rows], np.int32)


def _targets(clips: Sequence[ClipPlan], extracted: list[np.ndarray], slots: list[np.ndarray], size: int) -> Targets:
    """Of each clip's extracted steps and their slots, those after the kept ones."""
    after_kept = [slice(len(clip.kept), None) for clip in clips]
    padded_slots, lengths = pad_rows([row[part] for row, part in zip(slots, after_kept, strict=True)], size)
    positions, _ = pad_rows([row[part] for row, part in zip(extracted, after_kept, strict=True)], size)
    return Targets(padded_slots, positions, lengths)


@dataclass(frozen=True)
class Batches:
    """Batches whose packs hold this host's share alone."""

    read: Read
    side: int
    labels: Sequence[Sequence[int]]
    plan: BatchPlan
    gradient_share: float = 1.0
    with_dense: bool = False
    share: Share = ONE_DEVICE
    steps: Callable[[int], int] = int  # the base model's output steps for a number of frames
    read_thumbnails: Read | None = None
    with_targets: bool = False

    def load(self, step: int) -> Batch:
        clips = self.plan.clips(step)
        dropped = self.dropped(clips)
        used = [NO_CLIP if is_dropped else clip for clip, is_dropped in zip(clips, dropped, strict=True)]
        return self.pack(used, self.plan.shape_of(clips), step)

    def dropped(self, clips: Sequence[ClipPlan]) -> list[bool]:
        """Which clips are too short for their glosses, and would take the others of their row out of the loss."""
        dropped = []
        for row in self.plan.rows(clips):
            joined: list[ClipPlan] = []
            fits = []
            for clip in row:
                fits.append(self._has_path([clip]) and self._has_path([*joined, clip]))
                if fits[-1]:
                    joined.append(clip)
            if not joined:
                # A batch with no clip at all would not count as a step. The loss leaves this one out.
                fits[0] = True
            dropped += [not each for each in fits]
        return dropped

    def _has_path(self, row: Sequence[ClipPlan]) -> bool:
        frames = sum(len(clip.kept) for clip in row) * self.plan.factor
        return self.steps(frames) >= steps_needed([label for clip in row for label in self.labels[clip.clip]])

    def blank(self, shape: BatchShape) -> Batch:
        """A batch of this shape that is all filler."""
        return self.pack([NO_CLIP] * self.plan.batch_size, shape, 0)

    def pack(self, clips: Sequence[ClipPlan], shape: BatchShape, step: int) -> Batch:
        rng = self.plan.rng("targets", step)
        extracted = [self._steps_to_extract(clip, rng) for clip in clips]
        counts = [len(steps) for steps in extracted]
        space = self._allocate(sum(counts), self._capacity(shape), step)
        slots = np.split(space.slots, np.cumsum(counts)[:-1])
        for clip, steps, clip_slots in zip(clips, extracted, slots, strict=True):
            self._fill(space, clip, clip.frames[steps], clip_slots)

        dense = None
        targets = None
        if self.with_dense:
            dense = pad_rows(slots, shape.longest * self.plan.factor)
            slots = [clip_slots[clip.kept] for clip_slots, clip in zip(slots, clips, strict=True)]
        elif self.with_targets:
            targets = _targets(clips, extracted, slots, shape.longest)
            slots = [clip_slots[: len(clip.kept)] for clip_slots, clip in zip(slots, clips, strict=True)]
        padded_slots, lengths = self._join(slots, shape.longest)
        positions, _ = self._join([clip.kept for clip in clips], shape.longest)
        if self.plan.max_factor is None:
            dense_lengths = lengths * self.plan.factor
        else:
            dense_lengths = np.array([len(clip.frames) for clip in clips], np.int32)
        labels, label_lengths = self._pad_labels(clips)
        return Batch(
            space.packs,
            padded_slots,
            positions,
            lengths,
            dense_lengths,
            labels,
            label_lengths,
            dense,
            thumbnails=self._thumbnails(clips, shape),
            targets=targets,
        )

    def _steps_to_extract(self, clip: ClipPlan, rng: np.random.Generator) -> np.ndarray:
        """All of them, or the kept ones and then as many targets."""
        every = np.arange(len(clip.frames))
        if self.with_dense:
            return every
        if not self.with_targets:
            return clip.kept
        skipped = np.setdiff1d(every, clip.kept)
        return np.concatenate([clip.kept, rng.permutation(skipped)[: len(clip.kept)]])

    def _thumbnails(self, clips: Sequence[ClipPlan], shape: BatchShape) -> np.ndarray | None:
        """Every host reads all of them, as the upsampler runs on each device alike."""
        if self.read_thumbnails is None:
            return None
        side = thumbnail_side(self.side)
        thumbnails = np.zeros((len(clips), shape.longest * self.plan.factor, side, side, 3), np.uint8)
        for row, clip in zip(thumbnails, clips, strict=True):
            if clip is not NO_CLIP:
                stored, shown = np.unique(clip.frames, return_inverse=True)
                row[: len(shown)] = np.array(list(self.read_thumbnails(clip, stored.tolist())))[shown]
        return thumbnails

    def _capacity(self, shape: BatchShape) -> int:
        """The frames that a batch of this shape has room for."""
        if not self.with_dense:
            return 2 * shape.total if self.with_targets else shape.total
        if self.plan.max_factor is None:
            return shape.total * self.plan.factor
        # Where the factor varies, the frames kept say little about the number of all frames.
        return self.plan.batch_size * shape.longest * self.plan.factor

    def _fill(self, space: _Space, clip: ClipPlan, frames: np.ndarray, slots: np.ndarray) -> None:
        """Reads those of a clip's frames that this host holds. Stretching repeats frames, and each is decoded once."""
        places_by_frame = defaultdict(list)
        for frame, slot in zip(frames.tolist(), slots.tolist(), strict=True):
            if slot in space.places:
                places_by_frame[frame].append(space.places[slot])
        if not places_by_frame:
            return
        for picture, places in zip(self.read(clip, list(places_by_frame)), places_by_frame.values(), strict=True):
            for place in places:
                place[...] = picture

    def _pad_labels(self, clips: Sequence[ClipPlan]) -> tuple[np.ndarray, np.ndarray]:
        by_clip = [() if clip is NO_CLIP else self.labels[clip.clip] for clip in clips]
        return self._join(by_clip, self.plan.join * max(map(len, self.labels)))

    def _join(self, by_clip: Sequence[Sequence[int] | np.ndarray], size: int) -> tuple[np.ndarray, np.ndarray]:
        return pad_rows([np.concatenate(row) for row in self.plan.rows(by_clip)], size)

    def _allocate(self, count: int, capacity: int, step: int) -> _Space:
        """Empty packs for `count` frames, of which a random `gradient_share` go into the first."""
        first_size = math.ceil(self.gradient_share * capacity)
        passes_gradients = self.plan.rng("packs", step).permutation(count) < math.ceil(self.gradient_share * count)
        groups = [(first_size, passes_gradients)]
        if first_size < capacity:
            groups.append((capacity - first_size, ~passes_gradients))

        packs = []
        slots = np.zeros(count, int)
        places: dict[int, np.ndarray] = {}
        offset = 0
        for size, members in groups:
            per_device = divide_up(size, self.share.devices)
            mine = np.arange(self.share.first * per_device, self.share.stop * per_device)
            frames = np.zeros((len(mine), self.side, self.side, 3), np.uint8)
            packs.append(Pack(frames, mine < members.sum()))
            slots[members] = offset + np.arange(members.sum())
            places.update(zip((offset + mine).tolist(), frames, strict=True))
            offset += per_device * self.share.devices
        return _Space(tuple(packs), slots, places)
