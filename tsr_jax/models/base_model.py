"""The base model: a frame extractor and a temporal model, between which an upsampler may stand."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from tsr_jax.models.layers import BatchNorm, Dense, lengthen_even_convolutions
from tsr_jax.models.temporal import Head, TemporalModel
from tsr_jax.models.upsamplers import Sparse, Upsampler

Variables = dict[str, Any]  # Flax's collections: `params` and `batch_stats`


class Pack(NamedTuple):
    """Frames of any clips, one after another, then filler."""

    frames: ArrayLike  # (frames, H, W, 3) uint8 RGB
    mask: ArrayLike  # (frames,), false on filler


class Projection(nn.Module):
    features: int

    @nn.compact
    def __call__(self, x: Array, mask: Array, train: bool) -> Array:
        """(frames, c) to (frames, features)."""
        for layer in (1, 2):
            x = nn.relu(BatchNorm(name=f"bn{layer}")(Dense(self.features, name=f"dense{layer}")(x), mask, train))
        return x


class BaseModel(nn.Module):
    extractor: nn.Module
    temporal: TemporalModel
    dtype: Any = jnp.float32
    long_even_convolutions: bool = False

    @nn.nowrap
    def _as_trained(self) -> AbstractContextManager[Any]:
        return nn.intercept_methods(lengthen_even_convolutions) if self.long_even_convolutions else nullcontext()

    @nn.compact
    def extract(self, packs: Sequence[Pack], train: bool) -> Array:
        """The (frames, c) features of all packs, in order. Only the first passes gradients to the extractor."""
        masks = [jnp.asarray(pack.mask) for pack in packs]
        by_pack = []
        with self._as_trained():
            for pack, mask in zip(packs, masks, strict=True):
                images = jnp.asarray(pack.frames, jnp.float32) / 127.5 - 1
                by_pack.append(self.extractor(images.astype(self.dtype), mask, train))
        first, *others = by_pack
        features = jnp.concatenate([first, *jax.lax.stop_gradient(others)]).astype(self.dtype)
        if self.temporal.projected:
            features = Projection(self.temporal.width, name="projection")(features, jnp.concatenate(masks), train)
        return features

    def read(self, features: Array, lengths: Array, train: bool) -> tuple[Head, ...]:
        """Float32 heads from (clips, time, c) features, which are zero on padding."""
        with self._as_trained():
            heads = self.temporal(features, lengths, train)
        return tuple(Head(logits.astype(jnp.float32), steps) for logits, steps in heads)

    def __call__(self, frames: Array) -> tuple[Array, tuple[Head, ...]]:
        """The features and heads of one whole (time, H, W, 3) clip. This creates every variable."""
        features = self.extract([Pack(frames, jnp.ones(len(frames), bool))], train=False)
        return features, self.read(features[None], jnp.array([len(frames)]), train=False)


def _blank_clip(frame_size: int) -> Array:
    return jnp.zeros((32, frame_size, frame_size, 3), jnp.uint8)


@jax.jit(static_argnums=(0, 1))
def init_base_model(base_model: BaseModel, frame_size: int, key: Array) -> Variables:
    return {"batch_stats": {}, **base_model.init(key, _blank_clip(frame_size))}


def base_model_shapes(base_model: BaseModel, frame_size: int) -> Variables:
    return jax.eval_shape(lambda: init_base_model(base_model, frame_size, jax.random.key(0)))


def feature_width(base_model: BaseModel, frame_size: int) -> int:
    (features, _), _ = jax.eval_shape(lambda: base_model.init_with_output(jax.random.key(0), _blank_clip(frame_size)))
    return features.shape[-1]


@jax.jit(static_argnums=(0, 1, 3))
def init_upsampler(upsampler: Upsampler, width: int, key: Array, thumbnail_side: int | None = None) -> Variables:
    one = jnp.ones(1, jnp.int32)
    sparse = Sparse(jnp.zeros((1, 1, width)), positions=one[None], lengths=one, dense_lengths=one)
    if thumbnail_side:
        sparse = sparse._replace(thumbnails=jnp.zeros((1, upsampler.factor, thumbnail_side, thumbnail_side, 3)))
    return {"batch_stats": {}, **upsampler.init(key, sparse, train=False)}
