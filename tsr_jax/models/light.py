"""A base model for low frame rates and small corpora."""

from typing import ClassVar

import flax.linen as nn
from jax import Array

from tsr_jax.models.layers import BatchNorm, Conv1d, Dense, Dropout, extend_to, length_mask, pool_steps, zero_padding
from tsr_jax.models.lstm import BiLSTM
from tsr_jax.models.temporal import Head, TemporalModel


class Light(TemporalModel):
    """VAC's layout with one pooling in place of two, which leaves enough steps for signing at a low frame rate."""

    stride: ClassVar[int] = 2

    @nn.compact
    def __call__(self, features: Array, lengths: Array, train: bool) -> tuple[Head, ...]:
        """(clips, time, c) to the LSTM's head and the convolutions' head, each of time // 2 steps."""
        x, lengths = extend_to(features, lengths, self.stride)
        x = Dropout(self.dropout)(zero_padding(x, lengths), train)
        x = pool_steps(self._convolve(x, lengths, train, layer=1))
        steps = lengths // 2
        x = self._convolve(zero_padding(x, steps), steps, train, layer=2)
        recurrent = BiLSTM(self.width, self.dropout, name="lstm")(x, steps, train)
        # With the convolutions' output added, the LSTM has only context to learn, which takes far fewer sentences.
        return (
            Head(Dense(self.classes, name="head1")(recurrent + x), steps),
            Head(Dense(self.classes, name="head2")(x), steps),
        )

    @nn.nowrap
    def _convolve(self, x: Array, lengths: Array, train: bool, layer: int) -> Array:
        x = Conv1d(self.width, 5, name=f"conv{layer}")(x)
        return nn.relu(BatchNorm(name=f"bn{layer}")(x, length_mask(lengths, x.shape[1]), train))
