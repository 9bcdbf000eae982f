"""Turning the plan of a step into packed arrays."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tsr_jax.ctc.align import steps_needed
from tsr_jax.data.plan import BatchPlan, BatchShape, ClipPlan
from tsr_jax.models.base_model import Pack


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


class Share(NamedTuple):
    """Every pack is cut evenly among the devices, and this host feeds those from `first` up to `stop`."""

    first: int
    stop: int
    devices: int


ONE_DEVICE = Share(0, 1, 1)
NO_CLIP = ClipPlan(0, np.zeros(0, int), np.zeros(0, int), (0, 0), False)


def pad_rows(rows: Sequence[Sequence[int] | np.ndarray], size: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows of any length as one (rows, size) int32 array padded with zeros, and their (rows,) lengths."""
    padded = np.zeros((len(rows), size), np.int32)
    for target, row in zip(padded, rows, strict=True):
        target[: len(row)] = row
    return padded, np.array([len(row) for row in rows], np.int32)


@dataclass(frozen=True)
class Batches:
    """Batches whose packs hold this host's share alone."""

    read: Callable[[ClipPlan, list[int]], Iterable[np.ndarray]]  # the clip's (side, side, 3) frames at these positions
    side: int
    labels: Sequence[Sequence[int]]
    plan: BatchPlan
    gradient_share: float = 1.0
    with_dense: bool = False
    share: Share = ONE_DEVICE
    steps: Callable[[int], int] = int  # the base model's output steps for a number of frames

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
        loaded = [clip.frames if self.with_dense else clip.frames[clip.kept] for clip in clips]
        counts = [len(frames) for frames in loaded]
        # Where the factor varies, the frames kept say little about the number of all frames.
        kept = shape.longest * len(clips) if self.with_dense and self.plan.max_factor else shape.total
        capacity = kept * (self.plan.factor if self.with_dense else 1)
        packs, rows, targets = self._allocate(sum(counts), capacity, step)
        slots = np.split(rows, np.cumsum(counts)[:-1])

        for clip, frames, clip_slots in zip(clips, loaded, slots, strict=True):
            # Stretching repeats frames, and each is decoded once.
            copies: dict[int, list[np.ndarray]] = {}
            for frame, slot in zip(frames.tolist(), clip_slots.tolist(), strict=True):
                if slot in targets:
                    copies.setdefault(frame, []).append(targets[slot])
            for picture, places in zip(self.read(clip, [*copies]) if copies else (), copies.values(), strict=True):
                for place in places:
                    place[...] = picture

        dense = None
        if self.with_dense:
            dense = pad_rows(slots, shape.longest * self.plan.factor)
            slots = [clip_slots[clip.kept] for clip_slots, clip in zip(slots, clips, strict=True)]
        positions, lengths = self._join([clip.kept for clip in clips], shape.longest)
        most = self.plan.join * max(map(len, self.labels))
        by_clip = [() if clip is NO_CLIP else self.labels[clip.clip] for clip in clips]
        labels, label_lengths = self._join(by_clip, most)
        exact = np.array([len(clip.frames) for clip in clips], np.int32)
        dense_lengths = exact if self.plan.max_factor else lengths * self.plan.factor
        padded_slots, _ = self._join(slots, shape.longest)
        return Batch(packs, padded_slots, positions, lengths, dense_lengths, labels, label_lengths, dense)

    def _join(self, by_clip: Sequence[Sequence[int] | np.ndarray], size: int) -> tuple[np.ndarray, np.ndarray]:
        return pad_rows([np.concatenate(row) for row in self.plan.rows(by_clip)], size)

    def _allocate(
        self, count: int, capacity: int, step: int
    ) -> tuple[tuple[Pack, ...], np.ndarray, dict[int, np.ndarray]]:
        """Empty packs for `count` frames, the (count,) row of each frame, and where this host holds its rows."""
        room, passing = (math.ceil(self.gradient_share * frames) for frames in (capacity, count))
        passes = self.plan.rng("packs", step).permutation(count) < passing
        packs = []
        rows = np.zeros(count, int)
        offset = 0
        targets: dict[int, np.ndarray] = {}
        for size, members in [(room, passes)] + [(capacity - room, ~passes)] * (room < capacity):
            each = -(-size // self.share.devices)
            mine = np.arange(self.share.first * each, self.share.stop * each)
            frames = np.zeros((len(mine), self.side, self.side, 3), np.uint8)
            packs.append(Pack(frames, mine < members.sum()))
            rows[members] = offset + np.arange(members.sum())
            targets.update(zip((offset + mine).tolist(), frames, strict=True))
            offset += each * self.share.devices
        return tuple(packs), rows, targets
