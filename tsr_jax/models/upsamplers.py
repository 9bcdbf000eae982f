"""What every upsampler takes, and the two that need no training."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from tsr_jax.models.layers import length_mask, take_steps, zero_padding


class Sparse(NamedTuple):
    """The features of the frames that were kept."""

    features: Array  # (clips, kept, c)
    positions: Array  # (clips, kept), each frame's place in its clip, ascending
    lengths: Array  # (clips,), frames kept
    dense_lengths: Array  # (clips,), steps to rebuild
    thumbnails: Array | None = None  # (clips, kept * factor, side, side, 3) uint8, of every frame


class Upsampler(nn.Module):
    factor: int

    @classmethod
    def from_settings(cls, factor: int, block: str, initial_detail: float) -> "Upsampler":
        """Takes those of the `stage2` settings that this upsampler has a use for."""
        return cls(factor)

    def __call__(self, sparse: Sparse, train: bool) -> Array:
        """Rebuilds (clips, kept * factor, c), zero past each clip's dense length."""
        raise NotImplementedError


class Nearest(Upsampler):
    """Repeats the nearest kept frame. At factor 1 this is the base model alone."""

    def __call__(self, sparse: Sparse, train: bool) -> Array:
        x = sparse.features
        if self.factor > 1:
            time = jnp.arange(x.shape[1] * self.factor)
            x = take_steps(x, (time + self.factor // 2) // self.factor, sparse.lengths)
        return zero_padding(x, sparse.dense_lengths)


class Linear(Upsampler):
    """Interpolates between the kept frames at their true positions, and holds the first and the last."""

    def __call__(self, sparse: Sparse, train: bool) -> Array:
        before, after, phase, _ = neighbours(sparse, self.factor)
        return zero_padding(before + phase * (after - before), sparse.dense_lengths)


def neighbours(sparse: Sparse, factor: int) -> tuple[Array, Array, Array, Array]:
    """For each of `kept * factor` steps: the features of the kept frames before and after it, each (clips, steps, c);
    and how far it lies between them, from 0 to 1, and how many frames they are apart, each (clips, steps, 1).

    Ahead of the first kept frame and past the last, both neighbours are that frame.
    """
    real = length_mask(sparse.lengths, sparse.positions.shape[1])
    time = jnp.arange(real.shape[1] * factor)
    is_passed = real[:, None] & (sparse.positions[:, None] <= time[:, None])  # (clips, steps, kept)
    following = is_passed.sum(axis=-1)
    before = take_steps(sparse.features, following - 1, sparse.lengths)
    after = take_steps(sparse.features, following, sparse.lengths)
    start = take_steps(sparse.positions[..., None], following - 1, sparse.lengths)
    stop = take_steps(sparse.positions[..., None], following, sparse.lengths)
    gap = jnp.maximum(stop - start, 1)
    phase = jnp.where(stop > start, (time[:, None] - start) / gap, 0)
    return before, after, phase.astype(before.dtype), gap.astype(before.dtype)
