"""What every upsampler takes, and the two that need no training."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from tsr_jax.models.layers import length_mask, take_steps, zero_padding


class Sparse(NamedTuple):
    """The features of the frames that were kept."""

    features: Array  # (clips, kept, c)
    positions: Array  # (clips, kept), each frame's place in its clip, ascending
    lengths: Array  # (clips,), frames kept
    dense_lengths: Array  # (clips,), steps to rebuild


class Upsampler(nn.Module):
    factor: int

    def __call__(self, sparse: Sparse, train: bool) -> Array:
        """Rebuilds (clips, kept * factor, c), zero past each clip's dense length."""
        raise NotImplementedError


class Nearest(Upsampler):
    """Repeats the nearest kept frame. At factor 1 this is the base model alone."""

    def __call__(self, sparse: Sparse, train: bool) -> Array:
        x = sparse.features
        if self.factor > 1:
            x = take_steps(x, (jnp.arange(x.shape[1] * self.factor) + self.factor // 2) // self.factor, sparse.lengths)
        return zero_padding(x, sparse.dense_lengths)


class Linear(Upsampler):
    """Interpolates between the kept frames at their true positions, and holds the first and the last."""

    def __call__(self, sparse: Sparse, train: bool) -> Array:
        kept = sparse.positions.shape[1]
        time = jnp.arange(kept * self.factor)
        # Padding moves far past the end, where `take_steps` gives the last real frame.
        positions = jnp.where(length_mask(sparse.lengths, kept), sparse.positions, len(time) + jnp.arange(kept))
        place = jax.vmap(lambda known: jnp.interp(time, known, jnp.arange(kept)))(positions)
        index = place.astype(jnp.int32)
        before, after = (take_steps(sparse.features, index + side, sparse.lengths) for side in (0, 1))
        phase = (place - index)[..., None].astype(before.dtype)
        return zero_padding(before + phase * (after - before), sparse.dense_lengths)
