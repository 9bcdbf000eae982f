"""The start-up check of users' own networks.

Frames of several clips lie side by side in a pack, and clips of several lengths in a batch. A network that looks
across those borders would train without complaint, and give results that depend on the batch.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tsr_jax.errors import InputError
from tsr_jax.models.base_model import BaseModel, Pack, Variables, init_base_model
from tsr_jax.models.layers import zero_padding
from tsr_jax.user_code import blame


def check_isolation(base_model: BaseModel, frame_size: int, file: str) -> None:
    """Raises an error unless frames are extracted one by one, and clips are read without their padding."""
    try:
        with jax.default_matmul_precision("highest"):
            probe = _Probe(base_model, frame_size)
            fault = probe.extractor_fault() or probe.temporal_fault()
    except Exception as error:
        raise blame(file, error) from error
    if fault:
        raise InputError(f"{file}: {fault}")


def _differ(first: Any, second: Any) -> bool:
    return not np.allclose(first, second, rtol=0, atol=1e-3 * np.abs(first).max())


class _Probe:
    """Runs a base model on random weights and input."""

    def __init__(self, base_model: BaseModel, frame_size: int):
        self._base_model = base_model
        self._rng = np.random.default_rng(0)
        self._variables = init_base_model(base_model, frame_size, jax.random.key(0))
        self._variables["params"] = jax.tree.map(self._unless_zero, self._variables["params"])
        blocks = self._rng.integers(256, size=(12, 4, 4, 3), dtype=np.uint8)
        block_of_pixel = np.arange(frame_size) * 4 // frame_size
        self._frames = blocks[:, block_of_pixel][:, :, block_of_pixel]

    def _unless_zero(self, leaf: Any) -> Any:
        """A mixing branch often starts at zero, where it would go unseen."""
        return leaf if np.any(leaf) else self._rng.normal(0, 0.5, leaf.shape).astype(leaf.dtype)

    def _extract(self, frames: Sequence[int], real: int = 8, train: bool = False) -> np.ndarray:
        pack = Pack(self._frames[list(frames)], np.arange(len(frames)) < real)
        return np.asarray(_apply(self._base_model, self._variables, [pack], method="extract", train=train))

    def extractor_fault(self) -> str:
        name = type(self._base_model.extractor).__name__
        features = self._extract(range(8))
        if features.ndim != 2 or len(features) != 8:
            return f"{name} must give features of shape (frames, c), not {features.shape} for 8 frames"
        with_other_neighbours = self._extract([0, 5, 2, 7, 4, 9, 6, 11])
        if _differ(features[::2], with_other_neighbours[::2]):
            return (
                f"{name} mixes frames: one frame's features change with its neighbours. Frames of different clips are "
                "packed together and some are skipped, so move that mixing into the temporal model"
            )
        with_filler = self._extract(range(8), real=4, train=True)
        with_other_filler = self._extract([0, 1, 2, 3, 8, 9, 10, 11], real=4, train=True)
        if _differ(with_filler[:4], with_other_filler[:4]):
            return (
                f"{name} lets filler frames change real ones in training. "
                "Use tsr_jax.models.layers.BatchNorm with the mask"
            )
        if features.min() < 0:
            return f"{name} gives negative features, which TSRNet cannot rebuild. End it with a ReLU"
        return ""

    def temporal_fault(self) -> str:
        name = type(self._base_model.temporal).__name__
        width = self._extract(range(8)).shape[1]
        lengths = jnp.array([40, 27])
        clips = zero_padding(jnp.asarray(self._rng.random((2, 64, width), np.float32)), lengths)
        read = functools.partial(_apply, self._base_model, self._variables, method="read", train=False)
        for together, alone in zip(read(clips, lengths), read(clips[1:, :32], lengths[1:]), strict=True):
            if together.logits.shape[-1] != self._base_model.temporal.classes:
                return f"{name} must give logits of shape (clips, steps, self.classes)"
            steps = alone.lengths[0]
            if _differ(together.logits[1, :steps], alone.logits[0, :steps]):
                return f"{name} lets padding or other clips change a clip's output. Mask by `lengths`"
        return ""


@functools.partial(jax.jit, static_argnums=0, static_argnames=("method", "train"))
def _apply(base_model: BaseModel, variables: Variables, *inputs: Any, method: str, train: bool) -> Any:
    rngs = {"dropout": jax.random.key(0)}
    output, _ = base_model.apply(variables, *inputs, train=train, method=method, mutable=["batch_stats"], rngs=rngs)
    return output
