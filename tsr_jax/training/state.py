"""The train state, split so that each stage optimises one part."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import path_aware_map
from jax import Array

from tsr_jax.models.base_model import BaseModel, Variables
from tsr_jax.models.resnet import ResNet

# CTC's first gradients are far larger than its later ones, and Adam's usual 0.999 would recall them for a short run.
ADAMW_SECOND_MOMENT = 0.98
ADAMW_MAX_NORM = 5.0


class TrainState(NamedTuple):
    """The part that a stage trains: the base model in stage one, TSRNet in stage two.

    Stage two takes the base model as a constant argument, so it has no optimiser state and is not saved again.
    """

    step: Array
    variables: Variables
    optimiser: optax.OptState


def create_state(optimiser: optax.GradientTransformation, variables: Variables) -> TrainState:
    return TrainState(jnp.zeros((), jnp.int32), variables, optimiser.init(variables["params"]))


def create_optimiser(
    learning_rate: float,
    weight_decay: float,
    decay_steps: Sequence[int],
    decay_factor: float,
    warmup_steps: int = 0,
    rate_shares: Variables | None = None,
    kind: str = "adam",
    decay: str = "steps",
) -> optax.GradientTransformation:
    """`adam` adds L2 decay to the gradient, as in the paper. `adamw` clips the gradient, and decays apart from it.

    `rate_shares` gives each parameter its share of the rate.
    """
    if decay == "cosine" and decay_steps:
        decayed = optax.cosine_decay_schedule(learning_rate, max(*decay_steps, 1), alpha=decay_factor)
    else:
        decayed = optax.piecewise_constant_schedule(learning_rate, dict.fromkeys(decay_steps, decay_factor))

    def schedule(step: Any) -> Any:
        return decayed(step) * jnp.minimum((step + 1) / (warmup_steps + 1), 1)

    if kind == "adamw":
        adamw = optax.adamw(schedule, b2=ADAMW_SECOND_MOMENT, weight_decay=weight_decay)
        parts = [optax.clip_by_global_norm(ADAMW_MAX_NORM), adamw]
    else:
        parts = [optax.add_decayed_weights(weight_decay), optax.adam(schedule)]
    # Without shares, the state keeps the layout that checkpoints have always had.
    if rate_shares is not None:
        parts.append(optax.stateless(lambda updates, _: jax.tree.map(jnp.multiply, updates, rate_shares)))
    return optax.chain(*parts)


def rate_shares(base_model: BaseModel, params: Variables, extractor_share: float) -> Variables | None:
    """Each parameter's share of the learning rate, or None if all have the whole of it."""

    def share(path: tuple[Any, ...], _: Any) -> float:
        if path[0] != "extractor":
            return 1.0
        if isinstance(base_model.extractor, ResNet) and base_model.extractor.is_frozen(path[1]):
            return 0.0
        return extractor_share

    shares = dict(path_aware_map(share, params))
    return shares if set(jax.tree.leaves(shares)) != {1.0} else None
