"""VAC (Min et al., 2021) and its two variants: temporal convolutions, then a BiLSTM, with a head on each."""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from tsr_jax.models.layers import (
    BatchNorm,
    Conv1d,
    Dense,
    extend_to,
    length_mask,
    pool_steps,
    take_steps,
    torch_uniform,
)
from tsr_jax.models.lstm import BiLSTM
from tsr_jax.models.temporal import Head, TemporalModel
from tsr_jax.rounding import divide_up, round_up

# The frames that the two unpadded convolutions take off each end of a clip.
REACH = 6


class VAC(TemporalModel):
    stride: ClassVar[int] = 4

    @classmethod
    def steps(cls, frames: int) -> int:
        return max(divide_up(frames, cls.stride), 1)

    def pad(self, features: Array, lengths: Array) -> tuple[Array, Array]:
        """Repeats both ends of each clip in (clips, time, c), so that T frames give ceil(T / 4) steps."""
        size = round_up(features.shape[1], self.stride) + 2 * REACH
        padded_lengths = jnp.where(lengths > 0, round_up(lengths, self.stride) + 2 * REACH, 0)
        return take_steps(features, jnp.arange(size) - REACH, lengths), padded_lengths

    @nn.nowrap
    def classify(self, recurrent: Array, convolved: Array) -> tuple[Array, Array]:
        """Both (clips, steps, width) to (clips, steps, classes)."""
        return Dense(self.classes, name="head1")(recurrent), Dense(self.classes, name="head2")(convolved)

    @nn.compact
    def __call__(self, features: Array, lengths: Array, train: bool) -> tuple[Head, ...]:
        """(clips, time, c) to the LSTM's head and the convolutions' head."""
        x, lengths = self.pad(features, lengths)
        for layer in (1, 2):
            x = Conv1d(self.width, 5, padded=False, name=f"conv{layer}")(x)
            lengths = jnp.maximum(lengths - 4, 0)
            x = nn.relu(BatchNorm(name=f"bn{layer}")(x, length_mask(lengths, x.shape[1]), train))
            x = pool_steps(x)
            lengths = lengths // 2
        recurrent = BiLSTM(self.width, self.dropout, name="lstm")(x, lengths, train)
        return tuple(Head(logits, lengths) for logits in self.classify(recurrent, x))


class UnpaddedVAC(VAC):
    """VAC as the TSRNet authors run it: T frames give T // 4 - 3 steps."""

    offset: ClassVar[int] = REACH

    @classmethod
    def steps(cls, frames: int) -> int:
        return max((frames - 2 * REACH) // cls.stride, 1)

    def pad(self, features: Array, lengths: Array) -> tuple[Array, Array]:
        return extend_to(features, lengths, 16)


class SMKD(VAC):
    """VAC with one classifier of unit-length columns for both heads (Hao et al., 2021)."""

    @nn.nowrap
    def classify(self, recurrent: Array, convolved: Array) -> tuple[Array, Array]:
        kernel = self.param("shared_head", torch_uniform(self.width), (self.width, self.classes))
        unit = (kernel / jnp.maximum(jnp.linalg.norm(kernel, axis=0), 1e-12)).astype(recurrent.dtype)
        return recurrent @ unit, convolved @ unit
