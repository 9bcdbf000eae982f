"""An upsampler that also sees a thumbnail of every frame: those show the movement, and the kept frames the detail."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from tsr_jax.models.layers import BatchNorm, Conv2d, Dense, length_mask, take_steps
from tsr_jax.models.lean import Lean
from tsr_jax.models.spatial import space_to_depth
from tsr_jax.models.upsamplers import Sparse, neighbours

GUIDE_FEATURES = 64
# Frames differ little, so their differences are amplified to the pictures' own range.
CHANGE_GAIN = 4


class ThumbnailNetwork(nn.Module):
    """The map is flattened, since pooling it would discard where the hands are."""

    @nn.compact
    def __call__(self, images: Array, mask: Array, train: bool) -> Array:
        """(frames, side, side, c), with a (frames,) mask of the real ones, to (frames, GUIDE_FEATURES)."""
        patch = 4 if images.shape[1] >= 48 else 2
        x = Dense(16, name="patch")(space_to_depth(images, patch))
        x = nn.relu(BatchNorm(name="patch_bn")(x, mask, train))
        for layer in (1, 2):
            x = Conv2d(32, 3, 2, name=f"conv{layer}")(x)
            x = nn.relu(BatchNorm(name=f"bn{layer}")(x, mask, train))
        x = Dense(GUIDE_FEATURES, name="dense")(x.reshape(len(x), -1))
        return BatchNorm(name="dense_bn")(x, mask, train)


class Guided(Lean):
    @nn.nowrap
    def add_guidance(self, x: Array, sparse: Sparse, train: bool) -> Array:
        guide = self._describe_thumbnails(sparse, x.dtype, train)
        at_kept = take_steps(guide, sparse.positions, sparse.dense_lengths)
        before, after, phase, _ = neighbours(sparse._replace(features=at_kept), self.factor)
        # This is how each frame departs from the straight line that the kept frames' features are also put on.
        departure = guide - before - phase * (after - before)
        return x + Dense(x.shape[-1], name="guide")(jnp.concatenate([guide, departure], axis=-1))

    @nn.nowrap
    def _describe_thumbnails(self, sparse: Sparse, dtype: Any, train: bool) -> Array:
        """(clips, steps, GUIDE_FEATURES), zero on padding."""
        images = (jnp.asarray(sparse.thumbnails, jnp.float32) / 127.5 - 1).astype(dtype)
        clips, steps, side, _, _ = images.shape
        previous = jnp.concatenate([images[:, :1], images[:, :-1]], axis=1)
        images = jnp.concatenate([images, CHANGE_GAIN * (images - previous)], axis=-1)
        mask = length_mask(sparse.dense_lengths, steps).reshape(-1)
        guide = ThumbnailNetwork(name="thumbnails")(images.reshape(clips * steps, side, side, -1), mask, train)
        return guide.reshape(clips, steps, GUIDE_FEATURES)
