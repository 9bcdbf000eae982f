"""MSTNet (Zhu et al., 2022): two multi-scale blocks and a transformer with relative positions."""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from tsr_jax.models.layers import (
    BatchNorm,
    Conv1d,
    Dense,
    extend_to,
    length_mask,
    pair_steps,
    zero_padding,
)
from tsr_jax.models.normalisation import NORM_EPSILON
from tsr_jax.models.temporal import Head, TemporalModel

ATTENTION_HEADS = 8
MAX_DISTANCE = 8


class MultiScaleBlock(nn.Module):
    @nn.compact
    def __call__(self, x: Array, lengths: Array, train: bool) -> Array:
        """(clips, time, c), zero on padding, to (clips, time // 2, c)."""
        clips, time, width = x.shape
        mask = length_mask(lengths, time)
        scales = [
            nn.relu(BatchNorm(name=f"bn{scale}")(Conv1d(width, size, name=f"conv{scale}")(x), mask, train))
            for scale, size in enumerate((3, 5, 7, 9), start=1)
        ]
        # A kernel of 2 at stride 2 is a dense layer over each pair of steps.
        pairs = pair_steps(jnp.concatenate(scales, axis=-1)).reshape(clips, time // 2, 8 * width)
        fused = Dense(width, name="fuse")(pairs)
        return nn.relu(BatchNorm(name="fuse_bn")(fused, length_mask(lengths // 2, time // 2), train))


class RelativeAttention(nn.Module):
    @nn.compact
    def __call__(self, x: Array, mask: Array) -> Array:
        """(clips, steps, c), with a (clips, steps) mask of the real steps, to the same shape."""
        clips, steps, width = x.shape
        head_size = width // ATTENTION_HEADS
        by_head = (clips, steps, ATTENTION_HEADS, head_size)
        query = Dense(width, name="query")(x).reshape(by_head)
        key = Dense(width, name="key")(x).reshape(by_head)
        value = Dense(width, name="value")(x).reshape(by_head)
        table = self.param("positions", nn.initializers.normal(1.0), (2 * MAX_DISTANCE + 1, 2 * head_size))
        key_table, value_table = jnp.split(table.astype(x.dtype), 2, axis=-1)
        distance = jnp.clip(jnp.arange(steps)[:, None] - jnp.arange(steps), -MAX_DISTANCE, MAX_DISTANCE)
        row = jax.nn.one_hot(distance + MAX_DISTANCE, len(table), dtype=x.dtype)

        query = query * head_size**-0.5
        scores = jnp.einsum("bqhd,bkhd->bhqk", query, key) + jnp.einsum("bqhd,rd,qkr->bhqk", query, key_table, row)
        scores = jnp.where(mask[:, None, None], scores.astype(jnp.float32), -1e30)
        weights = nn.softmax(scores).astype(x.dtype)
        context = jnp.einsum("bhqk,bkhd->bqhd", weights, value)
        context += jnp.einsum("bhqk,qkr,rd->bqhd", weights, row, value_table)
        return Dense(width, name="out")(context.reshape(clips, steps, width))


def _layer_norm(x: Array, name: str) -> Array:
    return nn.LayerNorm(NORM_EPSILON, dtype=x.dtype, name=name)(x)


class TransformerLayer(nn.Module):
    @nn.compact
    def __call__(self, x: Array, mask: Array) -> Array:
        """(clips, steps, c), with a (clips, steps) mask of the real steps, to the same shape."""
        x += RelativeAttention(name="attention")(_layer_norm(x, "attention_norm"), mask)
        hidden = nn.relu(Dense(4 * x.shape[-1], name="expand")(_layer_norm(x, "feed_norm")))
        return x + Dense(x.shape[-1], name="contract")(hidden)


class MSTNet(TemporalModel):
    stride: ClassVar[int] = 4
    projected: ClassVar[bool] = True
    head_count: ClassVar[int] = 4

    @nn.compact
    def __call__(self, features: Array, lengths: Array, train: bool) -> tuple[Head, ...]:
        """(clips, time, width) to heads on the transformer, the second block, the first block and the features."""
        trim = self.offset // self.stride
        features, lengths = extend_to(features, lengths, self.stride * (2 * trim + 1))
        features = zero_padding(features, lengths)
        halved = MultiScaleBlock(name="block1")(features, lengths, train)
        quartered = MultiScaleBlock(name="block2")(halved, lengths // 2, train)
        quartered = quartered[:, trim : quartered.shape[1] - trim]
        steps = jnp.maximum(lengths // 4 - 2 * trim, 0)

        x = quartered
        for layer in range(2):
            x = TransformerLayer(name=f"layer{layer}")(x, length_mask(steps, x.shape[1]))
        levels = [(_layer_norm(x, "norm"), steps), (quartered, steps), (halved, lengths // 2), (features, lengths)]
        return tuple(
            Head(Dense(self.classes, name=f"head{number}")(level), level_lengths)
            for number, (level, level_lengths) in enumerate(levels[: self.head_count], start=1)
        )


class MSTNetCSL(MSTNet):
    """MSTNet as used on CSL: two heads, and three steps trimmed from each end before the transformer."""

    offset: ClassVar[int] = 12
    head_count: ClassVar[int] = 2
