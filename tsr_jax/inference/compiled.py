"""A model's three compiled passes: extract, rebuild and read. Nothing here reads a file."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsr_jax.errors import InputError
from tsr_jax.inference.extraction import Extraction
from tsr_jax.methods import Method, WeightsKey
from tsr_jax.models.base_model import BaseModel, Variables
from tsr_jax.models.folding import freeze
from tsr_jax.models.upsamplers import Sparse, Upsampler
from tsr_jax.rounding import divide_up, round_up
from tsr_jax.saved.model import TrainedUpsampler
from tsr_jax.video.thumbnails import shrink


class Picked(NamedTuple):
    """All that a method takes from a clip."""

    features: np.ndarray  # (kept, c), of the frames that it keeps
    positions: Sequence[int]  # of those frames
    length: int  # of the clip, in frames
    thumbnails: np.ndarray | None = None  # (length, side, side, 3), for a method that sees them


class Rebuilt(NamedTuple):
    features: Array  # (1, size, c), of every step and then padding
    lengths: Array  # (1,), the steps before the padding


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
    decoded = heads[0]
    has_local_head = len(heads) > 1 and heads[1].logits.shape == decoded.logits.shape
    local = heads[1] if has_local_head else decoded
    return jax.nn.log_softmax(jnp.stack([decoded.logits[0], local.logits[0]])), decoded.lengths[0]


def _padded_size(steps: int) -> int:
    """The next of 64, 128, 192, 256, 384, 512, 768, ..., so that few shapes are compiled."""
    unit = max(64, 2 ** (steps - 1).bit_length() // 4)
    return round_up(steps, unit)


def _padded_thumbnails(picked: Picked, steps: int) -> Array:
    """(1, steps, side, side, 3)."""
    assert picked.thumbnails is not None
    return jax.device_put(np.pad(picked.thumbnails, ((0, steps - picked.length), (0, 0), (0, 0), (0, 0)))[None])


class CompiledModel:
    """A model's weights on the device, in the form that runs fastest there."""

    def __init__(
        self,
        base_model: BaseModel,
        variables: Variables,
        upsamplers: Mapping[WeightsKey, TrainedUpsampler],
        frame_side: int,
    ):
        self.base_model = base_model
        self._frame_side = frame_side
        self._variables = jax.device_put(freeze(base_model, variables, frame_side))
        self._upsamplers = upsamplers
        self._upsampler_variables: dict[WeightsKey, Variables] = {}  # those that have been put on the device

    def extraction(self) -> Extraction:
        return Extraction(self.base_model, self._variables)

    def pick(self, pictures: Sequence[np.ndarray] | np.ndarray, method: Method) -> Picked:
        """What the method takes from a whole clip of (H, W, 3) pictures."""
        kept = method.picker().pick(pictures)
        extraction = self.extraction()
        pending = [extraction.add(frame.picture) for frame in kept]
        extraction.flush()
        side = method.thumbnail_side(self._frame_side)
        thumbnails = np.array([shrink(picture, side) for picture in pictures]) if side else None
        return Picked(extraction.collect(pending), [frame.position for frame in kept], len(pictures), thumbnails)

    def read(self, picked: Picked, method: Method) -> Reading:
        """What the temporal model makes of a clip."""
        return self.read_rebuilt(self.rebuild(picked, method))

    def rebuild(self, picked: Picked, method: Method) -> Rebuilt:
        kept = len(picked.positions)
        length = method.dense_length(picked.length)
        size = _padded_size(max(length, (kept - 1) * method.factor + 1))
        filler = divide_up(size, method.factor) - kept
        sparse = Sparse(
            features=jax.device_put(np.pad(picked.features, ((0, filler), (0, 0)))[None]),
            positions=jax.device_put(np.pad(picked.positions, (0, filler))[None]),
            lengths=jax.device_put(np.array([kept])),
            dense_lengths=jax.device_put(np.array([length])),
        )
        if method.kind.sees_thumbnails:
            sparse = sparse._replace(thumbnails=_padded_thumbnails(picked, (kept + filler) * method.factor))
        upsampler, variables = self._upsampler(method)
        return Rebuilt(_upsample(upsampler, size, variables, sparse), sparse.dense_lengths)

    def read_rebuilt(self, rebuilt: Rebuilt) -> Reading:
        padded, steps = jax.device_get(_read(self.base_model, self._variables, rebuilt.features, rebuilt.lengths))
        log_probs = padded[:, :steps]
        if not np.isfinite(log_probs).all():
            raise InputError("The model's output is not finite: its weights are damaged, or its training diverged")
        return Reading(*log_probs)

    def _upsampler(self, method: Method) -> tuple[Upsampler, Variables]:
        if not method.kind.is_learned:
            return method.upsampler(), {}
        trained = self._upsamplers[method.key]
        if method.key not in self._upsampler_variables:
            self._upsampler_variables[method.key] = jax.device_put(trained.variables)
        return method.upsampler(trained.block), self._upsampler_variables[method.key]
