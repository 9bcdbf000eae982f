"""The fast forms against the plain ones."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.test_steps import KEY, loss_and_gradients, make_batch, setup
from tsr_jax.inference.extraction import Extraction, _extract
from tsr_jax.models.base_model import Pack, init_base_model
from tsr_jax.models.catalog import Architecture, create_base_model
from tsr_jax.models.folding import fold_batch_norm, freeze
from tsr_jax.models.int8 import observe, quantize_variables
from tsr_jax.models.normalisation import normalise_by_batch
from tsr_jax.models.spatial import max_pool
from tsr_jax.parallel import read_ahead
from tsr_jax.saved.tensors import read_safetensors
from tsr_jax.training.frozen import with_features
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
def test_pooling_equals_the_library_one(size):
    x = RNG.random((2, *size, 3), np.float32)
    padding = [(0, 0), (1, 1), (1, 1), (0, 0)]
    assert_same_with_gradients(
        max_pool, lambda x: jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding), x
    )


@pytest.mark.parametrize("extractor", ["resnet18", "small"])
def test_folded_and_int8_extractors_give_the_features(extractor):
    objective, variables, _ = setup("vac", extractor=extractor, side=32)

    def shift_vectors(leaf):
        shift = RNG.random(leaf.shape, np.float32) / 4
        return np.asarray(leaf) + shift if leaf.ndim == 1 else np.asarray(leaf)

    variables = jax.tree.map(shift_vectors, variables)
    base_model = objective.base_model
    frames = RNG.integers(256, size=(4, 32, 32, 3), dtype=np.uint8)
    expected = _extract(base_model, variables, frames)
    np.testing.assert_allclose(
        _extract(base_model, fold_batch_norm(base_model, variables), frames), expected, atol=1e-4
    )
    # Kernels frozen for another size of frame serve this one too.
    np.testing.assert_allclose(_extract(base_model, freeze(base_model, variables, 224), frames), expected, atol=1e-4)

    int8 = fold_batch_norm(
        base_model, quantize_variables(variables, [jax.device_get(observe(base_model, variables, frames))])
    )
    assert {leaf.dtype.name for leaf in jax.tree.leaves(int8["params"]["extractor"]) if leaf.ndim > 1} == {"int8"}
    assert 0 < np.linalg.norm(_extract(base_model, int8, frames) - expected) < 0.03 * np.linalg.norm(expected)
    for platform, in_integers in (("cpu", True), ("cuda", False), ("tpu", False)):
        program = jax.export.export(_extract, platforms=[platform])(base_model, int8, frames).mlir_module()
        assert ("round_nearest" in program) == in_integers


def test_chunks_run_across_clips_and_change_no_features():
    objective, variables, _ = setup("vac")
    clips = [RNG.integers(256, size=(length, 8, 8, 3), dtype=np.uint8) for length in (1, 70, 0, 25, 3)]
    extraction = Extraction(objective.base_model, variables)
    streams = read_ahead(map(iter, clips), workers=2, sip=4, head_start=9)
    pending = [[extraction.add(frame) for frame in stream] for stream in streams]
    results = [extraction.collect(features) for features in pending]
    assert list(map(len, results)) == list(map(len, clips))
    assert len({id(feature.chunk) for features in pending for feature in features}) == math.ceil(99 / 32)
    frames = np.concatenate(clips)
    expected = objective.base_model.apply(
        variables, [Pack(frames, np.ones(len(frames), bool))], False, method="extract"
    )
    np.testing.assert_allclose([row for features in results for row in features], expected, atol=1e-5)


@pytest.mark.parametrize("extractor", ["resnet18", "small"])
def test_rematerialisation_changes_no_result(extractor):
    objective, variables, _ = setup("vac", extractor=extractor)
    again = Objective(create_base_model(Architecture("vac", extractor, 16), 5, {}, 0.3, remat=True), distillation=25)
    results = [loss_and_gradients(each)(variables, None, make_batch(3, packs=2)) for each in (objective, again)]
    scale = max(np.abs(leaf).max() for leaf in jax.tree.leaves(results[0][1]))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4 * scale), *results)
    assert "remat" in str(jax.make_jaxpr(again)(variables, None, make_batch(), KEY)).replace("checkpoint", "remat")


def test_a_batch_of_filler_leaves_the_state_alone():
    objective, variables, _ = setup("vac")
    optimiser = create_optimiser(1e-2, 1e-2, (), 1)
    batch = make_batch()
    blank = batch._replace(packs=(Pack(batch.packs[0].frames, np.zeros(36, bool)),), lengths=0 * batch.lengths)
    before = jax.tree.map(np.array, create_state(optimiser, variables))
    after, _ = create_train_step(objective, optimiser)(jax.tree.map(jnp.array, before), None, blank, 0)
    jax.tree.map(np.testing.assert_array_equal, after, before)


@pytest.mark.parametrize("shape", [(5, 3, 4, 6), (3, 7, 6)])
def test_batch_norm_has_the_gradients_of_its_formula(shape):
    x, scale, bias = (RNG.normal(2, 1, each).astype(np.float32) for each in (shape, 6, 6))
    mask = np.arange(5) < 3 if len(shape) == 4 else np.arange(7) < np.array([[7], [2], [4]])

    def plain(x, scale, bias):
        real = x[mask].reshape(-1, 6)
        normalised = (x - real.mean(axis=0)) / jnp.sqrt(real.var(axis=0) + 1e-5) * scale + bias
        return jnp.zeros_like(x).at[mask].set(normalised[mask])

    assert_same_with_gradients(lambda x, *rest: normalise_by_batch(x, mask, *rest)[0], plain, x, scale, bias)


def test_early_stages_in_chunks_give_the_features_of_each_frame_alone():
    base_model = create_base_model(Architecture("light", "resnet18_cut", 8), 5, {})
    variables = init_base_model(base_model, 32, KEY)
    # Three of these fill the cache, so seven make three chunks, with two frames of filler.
    frames = RNG.integers(256, size=(7, 120, 130, 3), dtype=np.uint8)
    alone = np.concatenate([_extract(base_model, variables, frame[None]) for frame in frames])
    frozen = freeze(base_model, variables, 120)
    np.testing.assert_allclose(_extract(base_model, frozen, frames), alone, atol=1e-4 * alone.max())
    # With four real frames the third chunk is skipped, which shows in its row alone.
    with_filler = _extract(base_model, frozen, frames, 4)
    np.testing.assert_allclose(with_filler[:4], alone[:4], atol=1e-4 * alone.max())
    assert np.abs(with_filler[6] - alone[6]).max() > 0.1 * alone.max()
    # Calibration sees every layer at this size too.
    assert len(observe(base_model, variables, frames)) == 15
    assert alone.std(axis=0).max() > 1e-3 * alone.max()


def test_extracting_ahead_changes_neither_loss_nor_gradients():
    objective, variables, frozen = setup("vac", factor=3)
    batch = make_batch(filler=5, factor=3)
    ahead = with_features(objective.base_model, frozen, 16, batch)
    assert ahead.packs == ()
    results = [loss_and_gradients(objective)(variables, frozen, each) for each in (batch, ahead)]
    scale = max(np.abs(leaf).max() for leaf in jax.tree.leaves(results[0][1]))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4 * scale), *results)


def test_weights_are_read_as_the_library_reads_them_and_aligned(tmp_path):
    shapes = {"odd": (3,), "b": (5, 7), "scalar": (), "empty": (0, 2), "a": (16, 16)}
    tensors = {name: np.asarray(RNG.random(shape, np.float32), np.float32) for name, shape in shapes.items()}
    save_file(tensors, tmp_path / "weights.safetensors")
    found = read_safetensors(tmp_path / "weights.safetensors")
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), found, tensors)
    assert {tensor.ctypes.data % 64 for tensor in found.values() if tensor.size} == {0}


@pytest.mark.parametrize("count", [0, 3, 4, 20])
def test_a_stream_that_is_read_ahead_raises_after_its_items_and_spares_the_next(count):
    def failing():
        yield from range(count)
        raise OSError("damaged")

    streams = read_ahead([failing(), iter("ab")], workers=2, sip=4, head_start=9)
    items = []
    with pytest.raises(OSError, match="damaged"):
        items.extend(next(streams))
    assert items == list(range(count)) and list(next(streams)) == ["a", "b"]
