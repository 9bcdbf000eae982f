"""The start-up check of users' own networks.

Frames of several clips lie side by side in a pack, and clips of several lengths in a batch. A network that looks
across those borders would train without complaint, and give results that depend on the batch.
"""

import functools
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
            fault = _find_fault(base_model, frame_size)
    except Exception as error:
        raise blame(file, error) from error
    if fault:
        raise InputError(f"{file}: {fault}")


def _differ(first: Any, second: Any) -> bool:
    return not np.allclose(first, second, rtol=0, atol=1e-3 * np.abs(first).max())


def _find_fault(base_model: BaseModel, frame_size: int) -> str:
    rng = np.random.default_rng(0)
    variables = init_base_model(base_model, frame_size, jax.random.key(0))
    # A mixing branch often starts at zero, where it would go unseen.
    variables["params"] = jax.tree.map(
        lambda leaf: leaf if np.any(leaf) else rng.normal(0, 0.5, leaf.shape).astype(leaf.dtype), variables["params"]
    )

    @functools.partial(jax.jit, static_argnames=("method", "train"))
    def run(variables: Variables, *inputs: Any, method: str, train: bool) -> Any:
        rngs = {"dropout": jax.random.key(0)}
        return base_model.apply(variables, *inputs, train=train, method=method, mutable=["batch_stats"], rngs=rngs)[0]

    def extract(frames: np.ndarray, real: int, train: bool) -> np.ndarray:
        return np.asarray(run(variables, [Pack(frames, np.arange(len(frames)) < real)], method="extract", train=train))

    blocks = rng.integers(256, size=(12, 4, 4, 3), dtype=np.uint8)
    frames = blocks[:, np.arange(frame_size) * 4 // frame_size][:, :, np.arange(frame_size) * 4 // frame_size]
    name = type(base_model.extractor).__name__
    even = np.arange(8)[:, None, None, None] % 2 == 0
    features = extract(frames[:8], 8, train=False)
    if features.ndim != 2 or len(features) != 8:
        return f"{name} must give features of shape (frames, c), not {features.shape} for 8 frames"
    if _differ(features[::2], extract(np.where(even, frames[:8], frames[4:]), 8, train=False)[::2]):
        return (
            f"{name} mixes frames: one frame's features change with its neighbours. Frames of different clips are "
            "packed together and some are skipped, so move that mixing into the temporal model"
        )
    if _differ(extract(frames[:8], 4, True)[:4], extract(np.concatenate([frames[:4], frames[8:]]), 4, True)[:4]):
        return (
            f"{name} lets filler frames change real ones in training. Use tsr_jax.models.layers.BatchNorm with the mask"
        )
    if features.min() < 0:
        return f"{name} gives negative features, which TSRNet cannot rebuild. End it with a ReLU"

    name = type(base_model.temporal).__name__
    lengths = jnp.array([40, 27])
    clips = zero_padding(jnp.asarray(rng.random((2, 64, features.shape[1]), np.float32)), lengths)
    batch = run(variables, clips, lengths, method="read", train=False)
    alone = run(variables, clips[1:, :32], lengths[1:], method="read", train=False)
    for together, apart in zip(batch, alone, strict=True):
        if together.logits.shape[-1] != base_model.temporal.classes:
            return f"{name} must give logits of shape (clips, steps, self.classes)"
        if _differ(together.logits[1, : apart.lengths[0]], apart.logits[0, : apart.lengths[0]]):
            return f"{name} lets padding or other clips change a clip's output. Mask by `lengths`"
    return ""
