"""An extractor that trains in minutes on a CPU."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from tsr_jax.models.layers import BatchNorm, Conv2d, Dense
from tsr_jax.models.spatial import space_to_depth


class SmallExtractor(nn.Module):
    """A dense layer over 4x4 patches, a strided convolution, and a dense layer over the whole map.

    The map is flattened, since pooling it would discard where the hands are. So it serves one frame size.
    """

    features: int

    @nn.compact
    def __call__(self, images: Array, mask: Array, train: bool) -> Array:
        """(frames, H, W, 3) in [-1, 1], with a (frames,) mask of the real ones, to (frames, features)."""
        x = nn.relu(BatchNorm(name="patch_bn")(Dense(16, name="patch")(space_to_depth(images, 4)), mask, train))
        x = nn.relu(BatchNorm(name="conv_bn")(Conv2d(32, 3, 2, name="conv")(x), mask, train))
        x = Dense(self.features, name="dense")(jnp.reshape(x, (len(x), -1)))
        return nn.relu(BatchNorm(name="dense_bn")(x, mask, train))
