"""The train state, split so that each stage optimises one part."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from tsr_jax.models.backbone import Variables


class TrainState(NamedTuple):
    """The part that a stage trains: the backbone in stage one, TSRNet in stage two.

    Stage two takes the backbone as a separate, constant argument, so it has no optimiser state and is not saved again.
    """

    step: Array
    variables: Variables
    optimiser: optax.OptState


def create_state(optimiser: optax.GradientTransformation, variables: Variables) -> TrainState:
    return TrainState(jnp.zeros((), jnp.int32), variables, optimiser.init(variables["params"]))


def create_optimiser(
    learning_rate: float, weight_decay: float, decay_steps: Sequence[int], decay_factor: float
) -> optax.GradientTransformation:
    """Adam with L2 decay added to the gradient, as in the paper; this is not AdamW."""
    schedule = optax.piecewise_constant_schedule(learning_rate, dict.fromkeys(decay_steps, decay_factor))
    return optax.chain(optax.add_decayed_weights(weight_decay), optax.adam(schedule))
