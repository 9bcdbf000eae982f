"""The compiled forward path of inference: from frames to log-probabilities. It reads no file."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsr_jax.errors import InputError
from tsr_jax.inference.extraction import extract_stream
from tsr_jax.models.base_model import BaseModel, Variables
from tsr_jax.models.catalog import LEARNED, Method, TrainedUpsampler
from tsr_jax.models.folding import freeze
from tsr_jax.models.upsamplers import Sparse, Upsampler


class Reading(NamedTuple):
    """Log-probabilities, each (steps, classes)."""

    decoded: np.ndarray  # head 1
    # Head 2, where it has the same steps. It sees only nearby frames, so it cannot emit a gloss far from its sign.
    local: np.ndarray


@functools.partial(jax.jit, static_argnums=(0, 1))
def _upsample(upsampler: Upsampler, size: int, variables: Variables, sparse: Sparse) -> Array:
    rebuilt: Any = upsampler.apply(variables, sparse, train=False)
    return rebuilt[:, :size]


@functools.partial(jax.jit, static_argnums=0)
def _read(base_model: BaseModel, variables: Variables, features: Array, lengths: Array) -> tuple[Array, Array]:
    heads: Any = base_model.apply(variables, features, lengths, train=False, method="read")
    local = heads[1] if len(heads) > 1 and heads[1].logits.shape == heads[0].logits.shape else heads[0]
    return jax.nn.log_softmax(jnp.stack([heads[0].logits[0], local.logits[0]])), heads[0].lengths[0]


def _padded_size(steps: int) -> int:
    """The next of 64, 128, 192, 256, 384, 512, 768, ..., so that few shapes are compiled."""
    unit = max(64, 2 ** (steps - 1).bit_length() // 4)
    return -(-steps // unit) * unit


class CompiledModel:
    def __init__(
        self,
        base_model: BaseModel,
        variables: Variables,
        upsamplers: Mapping[Method, TrainedUpsampler],
        frame_side: int,
    ):
        self.base_model = base_model
        self._upsamplers = upsamplers
        self._variables = jax.device_put(freeze(base_model, variables, frame_side))
        self._upsampler_variables: dict[Method, Variables] = {}

    def extract(self, frames: Iterable[np.ndarray]) -> np.ndarray:
        """The (frames, c) features of (H, W, 3) frames."""
        return next(self.extract_stream(itertools.chain(frames, [None])))[1]

    def extract_stream[Mark](self, stream: Iterable[np.ndarray | Mark]) -> Iterator[tuple[Mark, np.ndarray]]:
        return extract_stream(self.base_model, self._variables, stream)

    def read(self, features: np.ndarray, positions: Sequence[int], count: int, method: Method) -> Reading:
        """What the temporal model makes of a clip of `count` frames, from the (kept, c) features at `positions`."""
        return self.read_rebuilt(*self.rebuild(features, positions, count, method))

    def rebuild(
        self, features: np.ndarray, positions: Sequence[int], count: int, method: Method
    ) -> tuple[Array, Array]:
        """The (1, size, c) features of every step, then padding, and their (1,) length."""
        length = method.dense_length(count)
        size = _padded_size(max(length, (len(features) - 1) * method.factor + 1))
        filler = -(-size // method.factor) - len(features)
        padded = np.pad(features, ((0, filler), (0, 0)))[None], np.pad(positions, (0, filler))[None]
        sparse = Sparse(*jax.device_put((*padded, np.array([len(features)]), np.array([length]))))
        upsampler, variables = self._upsampler(method)
        return _upsample(upsampler, size, variables, sparse), sparse.dense_lengths

    def read_rebuilt(self, rebuilt: Array, lengths: Array) -> Reading:
        log_probs, steps = jax.device_get(_read(self.base_model, self._variables, rebuilt, lengths))
        if not np.isfinite(log_probs[:, :steps]).all():
            raise InputError("The model's output is not finite: its weights are damaged, or its training diverged")
        return Reading(*log_probs[:, :steps])

    def _upsampler(self, method: Method) -> tuple[Upsampler, Variables]:
        if method.name not in LEARNED:
            return method.upsampler(), {}
        block, variables = self._upsamplers[method.key]
        if method.key not in self._upsampler_variables:
            self._upsampler_variables[method.key] = jax.device_put(variables)
        return method.upsampler(block), self._upsampler_variables[method.key]
