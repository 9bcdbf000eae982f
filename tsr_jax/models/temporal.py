"""What every temporal model takes and gives."""

from typing import ClassVar, NamedTuple

import flax.linen as nn
from jax import Array


class Head(NamedTuple):
    logits: Array  # (clips, steps, classes)
    lengths: Array  # (clips,)


class TemporalModel(nn.Module):
    """Turns per-frame features into CTC heads. Training sums the heads' losses; the first head is decoded."""

    classes: int
    width: int
    dropout: float

    # Step s of the first head stands for `stride` frames from frame `offset + s * stride`.
    stride: ClassVar[int] = 1
    offset: ClassVar[int] = 0
    # Whether two dense layers bring the extractor's features to `width`, ahead of any upsampler.
    projected: ClassVar[bool] = False

    @classmethod
    def steps(cls, frames: int) -> int:
        """The length of the first head for a clip of this many frames."""
        return max((frames - 2 * cls.offset) // cls.stride, 1)

    def __call__(self, features: Array, lengths: Array, train: bool) -> tuple[Head, ...]:
        """Reads (clips, time, c) features, which are zero past each clip's length."""
        raise NotImplementedError
