"""Turning the plan of a step into packed arrays."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from tsr_jax.data.plan import BatchPlan
from tsr_jax.data.store import Store
from tsr_jax.models.backbone import Pack


class Batch(NamedTuple):
    packs: tuple[Pack, ...]  # frames that pass gradients, then any that do not
    slots: np.ndarray  # (clips, kept), each kept frame's row among the packs' features
    positions: np.ndarray  # (clips, kept), its place in its clip
    lengths: np.ndarray  # (clips,), frames kept
    labels: np.ndarray  # (clips, n)
    label_lengths: np.ndarray  # (clips,)
    # For a loss against the true features: every frame's row, (clips, kept * factor), and the (clips,) counts.
    dense: tuple[np.ndarray, np.ndarray] | None = None


def pad_rows(rows: Sequence[Sequence[int] | np.ndarray], size: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows of any length as one (rows, size) int32 array padded with zeros, and their (rows,) lengths."""
    padded = np.zeros((len(rows), size), np.int32)
    for target, row in zip(padded, rows, strict=True):
        target[: len(row)] = row
    return padded, np.array([len(row) for row in rows], np.int32)


@dataclass(frozen=True)
class Batches:
    store: Store
    records: Sequence[int]  # each training clip's number in the store
    labels: Sequence[Sequence[int]]
    plan: BatchPlan
    gradient_share: float = 1.0
    with_dense: bool = False

    def load(self, step: int) -> Batch:
        clips = self.plan.clips(step)
        bucket = self.plan.bucket(clips)
        loaded = [clip.frames if self.with_dense else clip.frames[clip.kept] for clip in clips]
        counts = [len(frames) for frames in loaded]
        packs, rows = self._allocate(sum(counts), bucket.total * (self.plan.factor if self.with_dense else 1), step)
        targets = [frame for pack in packs for frame in np.asarray(pack.frames)]
        slots = np.split(rows, np.cumsum(counts)[:-1])

        for clip, frames, clip_slots in zip(clips, loaded, slots, strict=True):
            # Stretching repeats frames, and each is decoded once.
            distinct, repeats = np.unique(frames, return_counts=True)
            squares = self.store.squares(self.records[clip.clip], distinct.tolist())
            for square, copies in zip(squares, np.split(clip_slots, np.cumsum(repeats)[:-1]), strict=True):
                picture = self.store.preprocessing.crop(square, clip.corner)
                for slot in copies.tolist():
                    if clip.flip:
                        cv2.flip(picture, 1, targets[slot])
                    else:
                        targets[slot][...] = picture

        dense = None
        if self.with_dense:
            dense = pad_rows(slots, bucket.longest * self.plan.factor)
            slots = [clip_slots[clip.kept] for clip_slots, clip in zip(slots, clips, strict=True)]
        positions, lengths = pad_rows([clip.kept for clip in clips], bucket.longest)
        labels, label_lengths = pad_rows([self.labels[clip.clip] for clip in clips], max(map(len, self.labels)))
        return Batch(packs, pad_rows(slots, bucket.longest)[0], positions, lengths, labels, label_lengths, dense)

    def _allocate(self, count: int, capacity: int, step: int) -> tuple[tuple[Pack, ...], np.ndarray]:
        """Empty packs for `count` frames, and the (count,) row of each frame."""
        room, passing = (math.ceil(self.gradient_share * frames) for frames in (capacity, count))
        layout = [(room, passing)] + [(capacity - room, count - passing)] * (room < capacity)
        side = self.store.preprocessing.size
        packs = tuple(Pack(np.zeros((size, side, side, 3), np.uint8), np.arange(size) < real) for size, real in layout)
        rows = np.flatnonzero(np.concatenate([pack.mask for pack in packs]))
        return packs, self.plan.rng("packs", step).permutation(rows) if len(packs) > 1 else rows
