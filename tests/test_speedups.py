"""The fast forms against the plain ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.test_steps import KEY, loss_and_gradients, make_batch, setup
from tsr_jax.data.parallel import chained
from tsr_jax.inference.extraction import _extract, extract_stream
from tsr_jax.models.backbone import Pack
from tsr_jax.models.catalog import Architecture, create_backbone
from tsr_jax.models.folding import fold_batch_norm
from tsr_jax.models.int8 import observe, quantise
from tsr_jax.models.spatial import convolve, max_pool
from tsr_jax.training.state import create_optimiser, create_state
from tsr_jax.training.steps import Objective, create_train_step

pytestmark = pytest.mark.usefixtures("exact")
RNG = np.random.default_rng(0)


def assert_same_with_gradients(fast, plain, *inputs):
    (actual, pull_actual), (expected, pull_expected) = (jax.vjp(function, *inputs) for function in (fast, plain))
    weights = RNG.normal(size=expected.shape).astype(np.float32)
    for found, wanted in zip((actual, *pull_actual(weights)), (expected, *pull_expected(weights)), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4)


@pytest.mark.parametrize("size", [(16, 16), (15, 18), (1, 3)])
def test_stem_and_pooling_equal_the_library_ones(size):
    x, kernel = RNG.random((2, *size, 3), np.float32), RNG.random((7, 7, 3, 4), np.float32)
    layout = ("NHWC", "HWIO", "NHWC")
    assert_same_with_gradients(
        lambda x, kernel: convolve(x, kernel, 2),
        lambda x, kernel: jax.lax.conv_general_dilated(x, kernel, (2, 2), [(3, 3)] * 2, dimension_numbers=layout),
        x,
        kernel,
    )
    padding = [(0, 0), (1, 1), (1, 1), (0, 0)]
    assert_same_with_gradients(
        max_pool, lambda x: jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding), x
    )


@pytest.mark.parametrize("extractor", ["resnet18", "small"])
def test_folded_and_int8_extractors_give_the_features(extractor):
    objective, variables, _ = setup("vac", extractor=extractor, side=32)
    variables = jax.tree.map(
        lambda leaf: np.asarray(leaf) + (leaf.ndim == 1) * RNG.random(leaf.shape, np.float32) / 4, variables
    )
    backbone, frames = objective.backbone, RNG.integers(256, size=(4, 32, 32, 3), dtype=np.uint8)
    expected = _extract(backbone, variables, frames)
    np.testing.assert_allclose(_extract(backbone, fold_batch_norm(backbone, variables), frames), expected, atol=1e-4)

    int8 = fold_batch_norm(backbone, quantise(variables, [jax.device_get(observe(backbone, variables, frames))]))
    assert {leaf.dtype.name for leaf in jax.tree.leaves(int8["params"]["extractor"]) if leaf.ndim > 1} == {"int8"}
    assert 0 < np.linalg.norm(_extract(backbone, int8, frames) - expected) < 0.03 * np.linalg.norm(expected)
    for platform, in_integers in (("cpu", True), ("cuda", False), ("tpu", False)):
        program = jax.export.export(_extract, platforms=[platform])(backbone, int8, frames).mlir_module()
        assert ("round_nearest" in program) == in_integers


def test_chunks_run_across_clips_and_change_no_features():
    objective, variables, _ = setup("vac")
    clips = [RNG.integers(256, size=(length, 8, 8, 3), dtype=np.uint8) for length in (1, 70, 0, 25, 3)]
    stream = chained((iter([*clip, index]) for index, clip in enumerate(clips)), workers=2, sip=4, head_start=9)
    results = list(extract_stream(objective.backbone, variables, stream))
    assert [(index, len(features)) for index, features in results] == list(enumerate(map(len, clips)))
    frames = np.concatenate(clips)
    expected = objective.backbone.apply(variables, [Pack(frames, np.ones(len(frames), bool))], False, method="extract")
    np.testing.assert_allclose([row for _, features in results for row in features], expected, atol=1e-5)


@pytest.mark.parametrize("extractor", ["resnet18", "small"])
def test_rematerialisation_changes_no_result(extractor):
    objective, variables, _ = setup("vac", extractor=extractor)
    again = Objective(create_backbone(Architecture("vac", extractor, 16), 5, {}, 0.3, remat=True), distillation=25)
    results = [loss_and_gradients(each)(variables, None, make_batch(3, packs=2)) for each in (objective, again)]
    scale = max(np.abs(leaf).max() for leaf in jax.tree.leaves(results[0][1]))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4 * scale), *results)
    assert "remat" in str(jax.make_jaxpr(again)(variables, None, make_batch(), KEY)).replace("checkpoint", "remat")


def test_a_batch_of_filler_leaves_the_state_alone():
    objective, variables, _ = setup("vac")
    optimiser, batch = create_optimiser(1e-2, 1e-2, (), 1), make_batch()
    blank = batch._replace(packs=(Pack(batch.packs[0].frames, np.zeros(36, bool)),), lengths=0 * batch.lengths)
    before = jax.tree.map(np.array, create_state(optimiser, variables))
    after, _ = create_train_step(objective, optimiser)(jax.tree.map(jnp.array, before), None, blank, 0)
    jax.tree.map(np.testing.assert_array_equal, after, before)
