"""One small upsampler for any factor and any frame positions: linear interpolation, plus a learned correction."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from tsr_jax.models.layers import Dense, DepthwiseConv3, zero_padding
from tsr_jax.models.normalisation import NORM_EPSILON
from tsr_jax.models.upsamplers import Sparse, Upsampler, neighbours

DILATIONS = (1, 2, 4, 8)


class Lean(Upsampler):
    """`factor` sets only the size of the output. No weight depends on it."""

    @nn.compact
    def __call__(self, sparse: Sparse, train: bool) -> Array:
        width = sparse.features.shape[-1]
        hidden = max(3 * width // 4, 128)
        before, after, phase, gap = neighbours(sparse, self.factor)
        rough = before + phase * (after - before)
        # The last term is the distance to the nearer kept frame, which tells how far the line can be trusted.
        place = [2 * phase - 1, jnp.log(gap), jnp.log1p(gap * jnp.minimum(phase, 1 - phase))]
        x = Dense(hidden, name="enter")(jnp.concatenate([rough, after - before], axis=-1))
        x += Dense(hidden, name="place")(jnp.concatenate(place, axis=-1))
        x = self.add_guidance(x, sparse, train)
        for index, dilation in enumerate(DILATIONS):
            y = nn.LayerNorm(NORM_EPSILON, dtype=x.dtype, name=f"norm{index}")(x)
            y = DepthwiseConv3(dilation, name=f"conv{index}")(zero_padding(y, sparse.dense_lengths))
            x += Dense(hidden, name=f"mix{index}")(nn.relu(y))
        correction = nn.Dense(width, dtype=x.dtype, kernel_init=nn.initializers.zeros, name="leave")(nn.relu(x))
        return zero_padding(nn.relu(rough + correction), sparse.dense_lengths)

    @nn.nowrap
    def add_guidance(self, x: Array, sparse: Sparse, train: bool) -> Array:
        """Adds to the (clips, steps, hidden) state whatever is known of the skipped frames. Here that is nothing."""
        return x
