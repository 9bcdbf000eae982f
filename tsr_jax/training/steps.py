"""The forward path of both stages, and the compiled step that trains either."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.core
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tsr_jax.ctc.loss import recognition_loss
from tsr_jax.data.batches import Batch, Targets
from tsr_jax.models.base_model import BaseModel, Variables
from tsr_jax.models.layers import take_steps, zero_padding
from tsr_jax.models.upsamplers import Nearest, Sparse, Upsampler
from tsr_jax.runtime import COMPILER_OPTIONS
from tsr_jax.training.mesh import spread
from tsr_jax.training.state import TrainState

EVERY_FRAME = Nearest(1)


class Metrics(NamedTuple):
    loss: Array
    finite: Array  # whether the loss and every gradient are
    left_out: Array  # (clips,), true where some head had no CTC path


@dataclass(frozen=True)
class Objective:
    """Stage one trains the base model. Stage two is given its variables as `frozen`, and trains the upsampler."""

    base_model: BaseModel
    upsampler: Upsampler = EVERY_FRAME
    distillation: float = 0.0  # the weight of SeqKD
    per_label: bool = False  # divide each clip's CTC loss by its number of glosses
    feature_weight: float = 0.0  # of the error at the batch's `targets`

    def __call__(
        self, variables: Variables, frozen: Variables | None, batch: Batch, key: Array, mesh: Mesh | None = None
    ) -> tuple[Array, tuple[Array, Variables]]:
        """The loss, the (clips,) mask of clips left out of it, and the trained part's new BN statistics."""
        stage_one = frozen is None
        training: dict[str, Any] = {"mutable": ["batch_stats"], "rngs": {"dropout": key}}
        if frozen is None:
            base_model = self.base_model.bind(variables, **training)
            upsampler = self.upsampler.bind({})
        else:
            base_model = self.base_model.bind(jax.lax.stop_gradient(frozen))
            upsampler = self.upsampler.bind(variables, **training)

        if batch.features is None:
            features = spread(base_model.extract(batch.packs, train=stage_one), mesh, by_row=False)
        else:
            features = jnp.asarray(batch.features)
        dense_lengths = jnp.asarray(batch.dense_lengths)
        by_clip = spread(features[batch.slots], mesh, by_row=True)
        sparse = Sparse(by_clip, jnp.asarray(batch.positions), jnp.asarray(batch.lengths), dense_lengths)
        if batch.thumbnails is not None:
            sparse = sparse._replace(thumbnails=spread(jnp.asarray(batch.thumbnails), mesh, by_row=True))
        rebuilt = upsampler(sparse, train=True)
        if batch.dense is None:
            loss, left_out = recognition_loss(
                base_model.read(rebuilt, dense_lengths, train=stage_one),
                jnp.asarray(batch.labels),
                jnp.asarray(batch.label_lengths),
                distillation=self.distillation,
                per_label=self.per_label,
            )
        else:
            slots, lengths = map(jnp.asarray, batch.dense)
            error = zero_padding(rebuilt.astype(jnp.float32) - features[slots], lengths)
            loss = jnp.square(error).sum() / (lengths.sum() * error.shape[-1])
            left_out = jnp.zeros(len(lengths), bool)
        if batch.targets is not None:
            loss += self.feature_weight * _relative_error(rebuilt, features, batch.targets, dense_lengths)
        trained: nn.Module = base_model if stage_one else upsampler
        return loss, (left_out, flax.core.unfreeze(dict(trained.variables.get("batch_stats", {}))))


def _relative_error(rebuilt: Array, features: Array, targets: Targets, dense_lengths: Array) -> Array:
    """The squared error of (clips, steps, c) rebuilt features at the targets, over the true features' own square."""
    lengths = jnp.asarray(targets.lengths)
    true = zero_padding(features[targets.slots].astype(jnp.float32), lengths)
    estimate = take_steps(rebuilt, jnp.asarray(targets.positions), dense_lengths).astype(jnp.float32)
    error = zero_padding(estimate, lengths) - true
    # A batch may have no targets at all.
    return jnp.square(error).sum() / jnp.maximum(jnp.square(true).sum(), 1e-6)


def create_train_step(objective: Objective, optimiser: optax.GradientTransformation, mesh: Mesh | None = None) -> Any:
    """Compiles once for each shape. The state is donated: the caller must not use the old one again."""
    replicated = NamedSharding(mesh, PartitionSpec()) if mesh else None

    @functools.partial(jax.jit, donate_argnums=0, out_shardings=replicated, compiler_options=COMPILER_OPTIONS)
    def train_step(
        state: TrainState, frozen: Variables | None, batch: Batch, seed: Array
    ) -> tuple[TrainState, Metrics]:
        key = jax.random.fold_in(jax.random.key(seed), state.step)

        def loss_of(params: Variables) -> tuple[Array, tuple[Array, Variables]]:
            return objective({**state.variables, "params": params}, frozen, batch, key, mesh)

        params = state.variables["params"]
        (loss, (left_out, batch_stats)), gradients = jax.value_and_grad(loss_of, has_aux=True)(params)
        updates, optimiser_state = optimiser.update(gradients, state.optimiser, params)
        variables = {"params": optax.apply_updates(params, updates), "batch_stats": batch_stats}
        updated = TrainState(state.step + 1, variables, optimiser_state)
        # A batch that is all filler changes nothing, so the largest shape can be tried before training.
        updated = optax.tree.where(batch.lengths.any(), updated, state)
        return updated, Metrics(loss, jnp.isfinite(loss + optax.tree.norm(gradients)), left_out)

    return train_step
