"""ResNet-18 and -34 as frame extractors, laid out as torchvision's so that its weights load."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from tsr_jax.models.layers import BatchNorm, Conv2d
from tsr_jax.models.spatial import max_pool

DEPTHS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3)}


def rematerialised(kind: type[nn.Module]) -> Any:
    """A module class, called as `(x, mask, train)`, that keeps nothing but its input for the backward pass."""
    return nn.remat(kind, static_argnums=(3,))


class BasicBlock(nn.Module):
    features: int
    stride: int

    @nn.compact
    def __call__(self, x: Array, mask: Array, train: bool) -> Array:
        """(frames, H, W, c) to (frames, H / stride, W / stride, features)."""
        y = Conv2d(self.features, 3, self.stride, name="conv1")(x)
        y = nn.relu(BatchNorm(name="bn1")(y, mask, train))
        y = BatchNorm(name="bn2")(Conv2d(self.features, 3, name="conv2")(y), mask, train)
        if self.stride > 1:
            x = Conv2d(self.features, 1, self.stride, name="shortcut_conv")(x)
            x = BatchNorm(name="shortcut_bn")(x, mask, train)
        return nn.relu(x + y)


class ResNet(nn.Module):
    depths: tuple[int, ...]
    remat: bool = False  # keep only each block's input for the backward pass, and compute the rest again

    @nn.compact
    def __call__(self, images: Array, mask: Array, train: bool) -> Array:
        """(frames, H, W, 3) in [-1, 1], with a (frames,) mask of the real ones, to (frames, 512)."""

        def stem(_: nn.Module, images: Array) -> Array:
            return max_pool(nn.relu(BatchNorm(name="bn1")(Conv2d(64, 7, 2, name="conv1")(images), mask, train)))

        x = (nn.remat(stem) if self.remat else stem)(self, images)
        kind = rematerialised(BasicBlock) if self.remat else BasicBlock
        for layer, depth in enumerate(self.depths):
            for block in range(depth):
                stride = 2 if layer > 0 and block == 0 else 1
                x = kind(64 * 2**layer, stride, name=f"layer{layer + 1}_{block}")(x, mask, train)
        return x.mean(axis=(1, 2), dtype=jnp.float32).astype(x.dtype)
