"""ResNet-18 and -34 as frame extractors, laid out as torchvision's so that its weights load."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from tsr_jax.models.convolution.windows import pad_axis
from tsr_jax.models.layers import BatchNorm, Conv2d
from tsr_jax.models.spatial import max_pool

DEPTHS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3), "resnet18_cut": (2, 2, 2)}
# These give each channel's largest value in place of its mean, in which a small hand counts for little.
MAX_POOLED = {"resnet18_cut"}
STEM_FEATURES = 64
# Once BN is folded, this many stages run on frames of about this many pixels at a time, which a core's cache holds.
EARLY_STAGES = 2
CACHED_PIXELS = 224**2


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
    """A stem, then a stage of blocks for each of `depths`. Each stage after the first halves the map's side."""

    depths: tuple[int, ...]
    remat: bool = False  # keep only each block's input for the backward pass, and compute the rest again
    frozen_stages: int = 0  # these first stages, and the stem with them, keep their weights and BN statistics
    frozen_statistics: bool = False  # every BN uses its running statistics in training too
    max_pooled: bool = False

    @nn.compact
    def __call__(self, images: Array, mask: Array, train: bool) -> Array:
        """(frames, H, W, 3) in [-1, 1], with a (frames,) mask of the real ones, to (frames, c).

        c is 512 after four stages, and 256 after three.
        """
        if train and self.frozen_stages:
            early = self.frozen_stages
            x = jax.lax.stop_gradient(self._run_early(images, mask, early))
        elif self.has_variable("folded", "bn1"):
            early = EARLY_STAGES
            x = self._run_early(images, mask, early)
        else:
            early = 0
            stem = nn.remat(_stem, static_argnums=(3,)) if self.remat and train else _stem
            x = stem(self, images, mask, train and not self.frozen_statistics)
        x = self._stages(x, mask, train, range(early, len(self.depths)))
        if self.max_pooled:
            return x.max(axis=(1, 2))
        return x.mean(axis=(1, 2), dtype=jnp.float32).astype(x.dtype)

    @nn.nowrap
    def is_frozen(self, layer: str) -> bool:
        """Whether training leaves alone the block or stem layer of this name."""
        stage = int(layer.removeprefix("layer")[0]) if layer.startswith("layer") else 1
        return stage <= self.frozen_stages

    @nn.nowrap
    def _stages(self, x: Array, mask: Array, train: bool, stages: range) -> Array:
        kind = rematerialised(BasicBlock) if self.remat and train else BasicBlock
        by_batch = train and not self.frozen_statistics
        for stage in stages:
            for block in range(self.depths[stage]):
                stride = 2 if stage > 0 and block == 0 else 1
                x = kind(STEM_FEATURES * 2**stage, stride, name=f"layer{stage + 1}_{block}")(x, mask, by_batch)
        return x

    @nn.nowrap
    def _run_early(self, images: Array, mask: Array, stages: int) -> Array:
        """The stem and the first stages, with BN's running statistics.

        Their maps are large and their kernels small, so on a CPU a few frames at a time go through all of them, and
        those that are only filler are skipped.
        """

        def run(resnet: ResNet, images: Array, mask: Array) -> Array:
            return resnet._stages(_stem(resnet, images, mask, False), mask, False, range(stages))

        def skip(_: ResNet, images: Array, mask: Array) -> Array:
            features = STEM_FEATURES * 2 ** (stages - 1)
            return jnp.zeros((len(mask), map_side(height, features), map_side(width, features), features), images.dtype)

        def run_chunk(resnet: ResNet, _: None, chunk: tuple[Array, ...]) -> tuple[None, Array]:
            images, mask = chunk
            return None, nn.cond(mask.any(), run, skip, resnet, images, mask)

        frames, height, width, _ = images.shape
        size = max(CACHED_PIXELS // (height * width), 1)
        if jax.default_backend() != "cpu" or frames <= size:
            return run(self, images, mask)
        count = math.ceil(frames / size)
        size = math.ceil(frames / count)
        chunks = tuple(
            pad_axis(x, 0, 0, count * size - frames).reshape(count, size, *x.shape[1:]) for x in (images, mask)
        )
        _, maps = nn.scan(run_chunk, variable_broadcast=True, check_constancy_invariants=False)(self, None, chunks)
        return jax.lax.collapse(maps, 0, 2)[:frames]


def _stem(_: ResNet, images: Array, mask: Array, train: bool) -> Array:
    """(frames, H, W, 3) to (frames, H / 4, W / 4, 64)."""
    x = Conv2d(STEM_FEATURES, 7, 2, name="conv1")(images)
    return max_pool(nn.relu(BatchNorm(name="bn1")(x, mask, train)))


def map_side(frame_side: int, features: int) -> int:
    """The side of the maps in the stage that has this many features."""
    return math.ceil(frame_side / 4 * STEM_FEATURES / features)
