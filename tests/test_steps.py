"""The training steps: filler, freezing, precision and the gradient rule."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax.traverse_util import path_aware_map
from jax.extend.core import jaxprs_in_params

from tsr_jax.data.batches import Batch, pad_rows
from tsr_jax.methods import Method, learned_names
from tsr_jax.models.base_model import Pack, base_model_shapes, init_upsampler
from tsr_jax.models.catalog import Architecture, create_base_model
from tsr_jax.models.tsrnet import TSRNet
from tsr_jax.models.upsamplers import Sparse
from tsr_jax.training.state import create_optimiser, create_state
from tsr_jax.training.steps import Objective, create_train_step

KEY = jax.random.key(0)
pytestmark = pytest.mark.usefixtures("exact")


def make_batch(filler=0, padding=0, packs=1, factor=1, side=8):
    """Two clips of 21 and 15 frames. Filler is noise, so any leak shows."""
    rng = np.random.default_rng(0)
    real = rng.integers(256, size=(packs, 36 // packs, side, side, 3), dtype=np.uint8)
    noise = rng.integers(256, size=(filler, side, side, 3), dtype=np.uint8)
    mask = np.arange(36 // packs + filler) < 36 // packs
    slots, lengths = pad_rows(np.split(np.flatnonzero(np.tile(mask, packs)), [21]), 21 + padding)
    positions, _ = pad_rows([np.arange(length) * factor for length in lengths], 21 + padding)
    labels = pad_rows([[1, 2, 2], [3]], 3 + padding)
    return Batch(
        tuple(Pack(np.concatenate([frames, noise]), mask) for frames in real),
        slots,
        positions,
        lengths,
        lengths * factor,
        *labels,
    )


def seeded_variables(base_model, side):
    """Like fresh ones, but drawn by NumPy: compiling the initialisers takes longer than most tests."""
    rng = np.random.default_rng(0)

    def draw(path, like):
        if path[-1] in ("scale", "var", "mean"):
            return np.full(like.shape, path[-1] != "mean", np.float32)
        bound = math.prod(like.shape[:-1]) ** -0.5 if like.ndim > 1 else 0.1
        return rng.uniform(-bound, bound, like.shape).astype(np.float32)

    return dict(path_aware_map(draw, base_model_shapes(base_model, side)))


def setup(base, factor=1, dtype=jnp.float32, extractor="small", side=8):
    base_model = create_base_model(Architecture(base, extractor, 16), 5, {}, dropout=0.3, dtype=dtype)
    variables = seeded_variables(base_model, side)
    if factor == 1:
        return Objective(base_model, distillation=25), variables, None
    return Objective(base_model, TSRNet(factor), 25), init_upsampler(TSRNet(factor), 16, KEY), variables


def loss_and_gradients(objective):
    def loss(params, variables, frozen, batch):
        value, (_, statistics) = objective({**variables, "params": params}, frozen, batch, KEY)
        return value, statistics

    return jax.jit(
        lambda variables, *rest: jax.value_and_grad(loss, has_aux=True)(variables["params"], variables, *rest)
    )


@pytest.mark.parametrize(
    ("base", "extractor", "factor", "packs"),
    [
        ("vac", "small", 1, 1),
        ("light", "small", 1, 1),
        ("cnn_bilstm", "resnet18", 1, 1),
        ("mstnet", "small", 1, 2),
        ("vac_zhu", "small", 3, 1),
    ],
)
def test_filler_changes_neither_loss_nor_gradients_nor_statistics(base, extractor, factor, packs, monkeypatch):
    # Rounding carries a value across ReLU's corner now and then, which moves a gradient by a percent.
    monkeypatch.setattr(nn, "relu", nn.silu)
    objective, variables, frozen = setup(base, factor, extractor=extractor)
    run = loss_and_gradients(objective)
    (loss, statistics), gradients = run(variables, frozen, make_batch(0, 0, packs, factor))
    (padded_loss, padded_statistics), padded_gradients = run(variables, frozen, make_batch(7, 6, packs, factor))
    assert float(padded_loss) == pytest.approx(float(loss), rel=1e-5)
    scale = max(np.abs(leaf).max() for leaf in jax.tree.leaves(gradients))
    assert scale > 0
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=3e-4 * scale), gradients, padded_gradients)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), statistics, padded_statistics)


def test_stage_two_trains_tsrnet_alone():
    objective, variables, frozen = setup("vac", factor=3)
    frozen_before, before = jax.tree.map(np.array, (frozen, variables))
    optimiser = create_optimiser(1e-2, 1e-4, (), 1)
    state = create_state(optimiser, variables)
    step = create_train_step(objective, optimiser)
    batch = make_batch(factor=3)
    losses = []
    for _ in range(5):
        donated = state
        (state, metrics) = step(state, frozen, batch, 0)
        losses.append(metrics.loss)
    assert losses[-1] < losses[0]
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(donated.variables))
    jax.tree.map(np.testing.assert_array_equal, frozen, frozen_before)
    assert all(jax.tree.leaves(jax.tree.map(lambda a, b: (a != b).any(), state.variables, before)))
    trained = sum(leaf.size for leaf in jax.tree.leaves(before["params"]))
    assert sum(leaf.size for leaf in jax.tree.leaves(state.optimiser) if leaf.ndim) == 2 * trained

    gradients = jax.jit(jax.grad(lambda frozen: objective(before, frozen, batch, KEY)[0]))(frozen)
    assert not any(leaf.any() for leaf in jax.tree.leaves(gradients))


@pytest.mark.parametrize(("base", "factor"), [("smkd", 1), ("mstnet", 2)])
def test_bfloat16_keeps_state_and_loss_in_float32(base, factor):
    batch = make_batch(factor=factor)
    losses = []
    for dtype in (jnp.float32, jnp.bfloat16):
        objective, variables, frozen = setup(base, factor, dtype)
        outputs = loss_and_gradients(objective)(variables, frozen, batch)
        assert {leaf.dtype for leaf in jax.tree.leaves(outputs)} == {np.dtype("float32")}
        losses.append(float(outputs[0][0]))
    assert losses[1] != losses[0] and losses[1] == pytest.approx(losses[0], rel=0.03)


def count_convolutions(jaxpr):
    """Those that a GPU runs, for which each pass of each layer is one."""
    count = 0
    for equation in jaxpr.eqns:
        inner = list(jaxprs_in_params(equation.params))
        count += equation.primitive.name == "conv_general_dilated"
        count += sum(map(count_convolutions, inner[-1:] if equation.params.get("branches_platforms") else inner))
    return count


def test_the_second_pack_costs_no_backward_pass():
    objective, variables, _ = setup("mstnet", extractor="resnet18")

    def convolutions(packs):
        arguments = (variables, None, make_batch(packs=packs, side=96))
        jaxpr = jax.make_jaxpr(loss_and_gradients(objective))(*arguments).jaxpr
        return count_convolutions(jaxpr)

    # ResNet-18 has 20 convolutions.
    assert convolutions(2) == convolutions(1) + 20


def test_each_pack_updates_the_running_statistics_in_turn():
    objective, variables, _ = setup("cnn_bilstm")
    first, second = make_batch(packs=2).packs

    def after(variables, packs):
        return (
            variables | objective.base_model.apply(variables, packs, True, method="extract", mutable=["batch_stats"])[1]
        )

    together = after(variables, [first, second])
    in_turn = after(after(variables, [first]), [second])
    jax.tree.map(np.testing.assert_allclose, together["batch_stats"], in_turn["batch_stats"])


def test_l2_loss_is_the_mean_square_distance_to_the_true_features():
    objective, _, frozen = setup("vac", factor=3)
    tsrnet = TSRNet(3, initial_detail=0)
    dense = make_batch(filler=4)
    batch = dense._replace(slots=dense.slots[:, ::3], lengths=dense.lengths // 3, dense=(dense.slots, dense.lengths))
    loss, _ = jax.jit(Objective(objective.base_model, tsrnet))(init_upsampler(tsrnet, 16, KEY), frozen, batch, KEY)
    features = objective.base_model.apply(frozen, dense.packs, False, method="extract")
    errors = [
        clip[3 * min((t + 1) // 3, len(clip) // 3 - 1)] - clip[t]
        for clip in np.split(np.asarray(features[:36]), [21])
        for t in range(len(clip))
    ]
    assert float(loss) == pytest.approx(np.square(errors).mean(), rel=1e-4)


@pytest.mark.parametrize("name", learned_names())
def test_each_learned_upsampler_learns_to_beat_both_baselines(name):
    """The features of a wave, which interpolation flattens between kept frames."""
    phases = np.random.default_rng(0).uniform(0, 7, (9, 1, 1)) + np.arange(4) + 0.6 * np.arange(24)[:, None]
    waves = (1 + np.sin(phases)).astype(np.float32)
    kept = np.arange(0, 24, 3)
    sparse = Sparse(
        waves[:, kept], np.tile(kept, (9, 1)), np.full(9, 8), np.full(9, 24), np.zeros((9, 24, 8, 8, 3), np.uint8)
    )
    upsampler = Method(name, 3).upsampler(initial_detail=0.0)
    variables = init_upsampler(upsampler, 4, KEY, 8)
    optimiser = create_optimiser(1e-2, 0.0, (), 1)

    def errors(upsampler, variables):
        rebuilt, _ = upsampler.apply(variables, sparse, train=True, mutable=["batch_stats"])
        return jnp.square(rebuilt - waves).mean(axis=(1, 2))

    @jax.jit
    def step(params, state):
        def training_loss(params):
            by_clip = errors(upsampler, variables | {"params": params})
            return by_clip[1:].mean(), by_clip[0]

        gradients, held_out = jax.grad(training_loss, has_aux=True)(params)
        updates, state = optimiser.update(gradients, state, params)
        return optax.apply_updates(params, updates), state, held_out

    params = variables["params"]
    state = optimiser.init(params)
    for _ in range(300):
        params, state, held_out = step(params, state)
    assert held_out < 0.5 * min(errors(Method(baseline, 3).upsampler(), {})[0] for baseline in ("nearest", "linear"))
