"""The plainest base model: a BiLSTM over every frame's features."""

import flax.linen as nn
from jax import Array

from tsr_jax.models.layers import Dense
from tsr_jax.models.lstm import BiLSTM
from tsr_jax.models.temporal import Head, TemporalModel


class CnnBiLSTM(TemporalModel):
    @nn.compact
    def __call__(self, features: Array, lengths: Array, train: bool) -> tuple[Head, ...]:
        """(clips, time, c) to one head of `time` steps."""
        x = BiLSTM(self.width, self.dropout, name="lstm")(features, lengths, train)
        return (Head(Dense(self.classes, name="head1")(x), lengths),)
