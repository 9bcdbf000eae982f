"""TSRNet (Zhu et al., arXiv 2207.00928): nearest-neighbour upsampling plus learned detail."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from tsr_jax.models.layers import BatchNorm, Conv1d, DepthwiseConv3, length_mask, torch_uniform, zero_padding
from tsr_jax.models.upsamplers import Nearest, Sparse, Upsampler

SPARSE_BLOCKS = 7
DENSE_BLOCKS = 4
TAPS = 5


class ResidualBlock(nn.Module):
    """`kind` is `depthwise` or `ordinary`; with the suffix `_relu_first`, ReLU comes before the sum."""

    kind: str

    @nn.compact
    def __call__(self, x: Array, mask: Array, train: bool) -> Array:
        """(clips, time, c), zero where the (clips, time) mask is false, to the same shape."""
        conv = DepthwiseConv3(name="conv") if self.kind.startswith("depthwise") else Conv1d(x.shape[-1], 3, name="conv")
        y = BatchNorm(name="bn")(conv(x), mask, train)
        return x + nn.relu(y) if self.kind.endswith("relu_first") else nn.relu(x + y)


class TransposedConv(nn.Module):
    """Input i reaches output `i * stride + j - 2` through tap j.

    It is one product and an overlap-add; dilating the input would multiply mostly zeros.
    """

    features: int
    stride: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """(clips, kept, c), zero on padding, to (clips, kept * stride, features)."""
        clips, kept, width = x.shape
        # PyTorch takes a transposed convolution's fan-in from its outputs.
        initialise = torch_uniform(TAPS * self.features)
        kernel = self.param("kernel", initialise, (width, TAPS * self.features)).astype(x.dtype)
        bias = self.param("bias", initialise, (self.features,)).astype(x.dtype)
        reach = TAPS // 2
        taps = jnp.split(jnp.pad(x @ kernel, ((0, 0), (reach, reach), (0, 0))), TAPS, axis=-1)
        phases = [jnp.broadcast_to(bias, (clips, kept, self.features))] * self.stride
        for index, tap in enumerate(taps):
            shift, phase = divmod(index - reach, self.stride)
            phases[phase] += tap[:, reach - shift : reach - shift + kept]
        return jnp.stack(phases, axis=2).reshape(clips, kept * self.stride, self.features)


class TSRNet(Upsampler):
    block: str = "depthwise"
    # The initial scale of the detail branch. The paper's is 1; at 0, training starts from the nearest baseline.
    initial_detail: float = 1.0

    @classmethod
    def from_settings(cls, factor: int, block: str, initial_detail: float) -> Upsampler:
        return cls(factor, block, initial_detail)

    @nn.compact
    def __call__(self, sparse: Sparse, train: bool) -> Array:
        _, kept, width = sparse.features.shape
        mask = length_mask(sparse.lengths, kept)
        x = Conv1d(2 * width, 3, name="widen")(zero_padding(sparse.features, sparse.lengths))
        x = nn.relu(BatchNorm(name="widen_bn")(x, mask, train))
        for index in range(SPARSE_BLOCKS):
            x = ResidualBlock(self.block, name=f"sparse{index}")(x, mask, train)

        mask = length_mask(sparse.dense_lengths, kept * self.factor)
        x = TransposedConv(4 * width, self.factor, name="spread")(x)
        x = nn.relu(BatchNorm(name="spread_bn")(x, mask, train))
        for index in range(DENSE_BLOCKS):
            x = ResidualBlock(self.block, name=f"dense{index}")(x, mask, train)
        detail = BatchNorm(self.initial_detail, name="narrow_bn")(Conv1d(width, 3, name="narrow")(x), mask, train)
        return nn.relu(detail + Nearest(self.factor)(sparse, train))
