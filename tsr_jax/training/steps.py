"""The forward path of both stages, and the compiled step that trains either."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.core
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from tsr_jax.ctc.loss import recognition_loss
from tsr_jax.data.batches import Batch
from tsr_jax.models.backbone import Backbone, Variables
from tsr_jax.models.layers import zero_padding
from tsr_jax.models.upsamplers import Nearest, Sparse, Upsampler
from tsr_jax.training.state import TrainState


class Metrics(NamedTuple):
    loss: Array
    finite: Array  # whether the loss and every gradient are
    left_out: Array  # (clips,), true where some head had no CTC path


@dataclass(frozen=True)
class Objective:
    """Stage one without an upsampler, stage two with one."""

    backbone: Backbone
    upsampler: Upsampler | None = None
    distillation: float = 0.0  # the weight of SeqKD
    per_label: bool = False  # divide each clip's CTC loss by its number of glosses

    def __call__(
        self, variables: Variables, frozen: Variables | None, batch: Batch, key: Array
    ) -> tuple[Array, tuple[Array, Variables]]:
        """The loss, the (clips,) mask of clips left out of it, and the trained part's new BN statistics."""
        stage_one = self.upsampler is None
        trained: nn.Module = self.upsampler or self.backbone
        trained = trained.bind(variables, mutable=["batch_stats"], rngs={"dropout": key})
        backbone: Any = trained if stage_one else self.backbone.bind(jax.lax.stop_gradient(frozen or {}))
        upsampler: Any = Nearest(1).bind({}) if stage_one else trained

        features = backbone.extract(batch.packs, train=stage_one)
        dense_lengths = jnp.asarray(batch.lengths) * upsampler.factor
        sparse = Sparse(features[batch.slots], jnp.asarray(batch.positions), jnp.asarray(batch.lengths), dense_lengths)
        rebuilt = upsampler(sparse, train=True)
        if batch.dense is None:
            loss, left_out = recognition_loss(
                backbone.read(rebuilt, dense_lengths, train=stage_one),
                jnp.asarray(batch.labels),
                jnp.asarray(batch.label_lengths),
                distillation=self.distillation,
                per_label=self.per_label,
            )
        else:
            slots, lengths = map(jnp.asarray, batch.dense)
            error = zero_padding(rebuilt.astype(jnp.float32) - features[slots], lengths)
            loss, left_out = jnp.square(error).sum() / (lengths.sum() * error.shape[-1]), jnp.zeros(len(lengths), bool)
        return loss, (left_out, flax.core.unfreeze(dict(trained.variables.get("batch_stats", {}))))


TrainStep = Callable[[TrainState, Variables | None, Batch, Array], tuple[TrainState, Metrics]]


def create_train_step(objective: Objective, optimiser: optax.GradientTransformation) -> TrainStep:
    """Compiles once for each bucket. The state is donated: the caller must not use the old one again."""

    @functools.partial(jax.jit, donate_argnums=0)
    def train_step(state: TrainState, frozen: Variables | None, batch: Batch, key: Array) -> tuple[TrainState, Metrics]:
        def loss_of(params: Variables) -> tuple[Array, tuple[Array, Variables]]:
            return objective({**state.variables, "params": params}, frozen, batch, jax.random.fold_in(key, state.step))

        params = state.variables["params"]
        (loss, (left_out, batch_stats)), gradients = jax.value_and_grad(loss_of, has_aux=True)(params)
        updates, optimiser_state = optimiser.update(gradients, state.optimiser, params)
        variables = {"params": optax.apply_updates(params, updates), "batch_stats": batch_stats}
        finite = jnp.isfinite(loss + optax.tree.norm(gradients))
        return TrainState(state.step + 1, variables, optimiser_state), Metrics(loss, finite, left_out)

    return train_step
