import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tsr_jax.models.base_model import base_model_shapes, init_base_model, init_upsampler
from tsr_jax.models.catalog import BASES, Architecture, create_base_model
from tsr_jax.models.layers import BatchNorm, Conv2d, zero_padding
from tsr_jax.models.lean import Lean
from tsr_jax.models.lstm import recur
from tsr_jax.models.tsrnet import ResidualBlock, TransposedConv, TSRNet
from tsr_jax.models.upsamplers import Linear, Nearest, Sparse

KEY = jax.random.key(0)
pytestmark = pytest.mark.usefixtures("exact")


def count(variables):
    return sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(
    ("architecture", "expected"),
    [
        (Architecture("cnn_bilstm", "resnet18", 512), 14_995_280),
        (Architecture("vac", "resnet18", 1024), 34_303_072),
        (Architecture("mstnet", "resnet34", 1024), 120_520_064),
    ],
)
def test_base_model_parameter_counts(architecture, expected):
    assert count(base_model_shapes(create_base_model(architecture, 1296, {}), 224)) == expected


@pytest.mark.parametrize(("width", "expected"), [(512, 15_307_264), (1024, 61_023_232)])
def test_tsrnet_parameter_counts(width, expected):
    assert count(jax.eval_shape(lambda: init_upsampler(TSRNet(3), width, KEY))) == expected


@pytest.mark.parametrize("base", BASES)
def test_a_clip_reads_the_same_alone_and_in_any_batch(base):
    base_model = create_base_model(Architecture(base, "small", 16), 5, {})
    variables = init_base_model(base_model, 8, KEY)
    read = jax.jit(lambda x, n: base_model.apply(variables, zero_padding(x, n), n, train=False, method="read"))
    lengths = np.array([45, 37, 1])
    features = normal(3, 50, 16)
    together = read(features, lengths)
    for clip in (1, 2):
        alone = read(features[clip : clip + 1, : lengths[clip]], lengths[clip : clip + 1])
        for batched, single in zip(together, alone, strict=True):
            steps = single.lengths[0]
            assert batched.lengths[clip] == steps >= 1
            np.testing.assert_allclose(batched.logits[clip, :steps], single.logits[0, :steps], atol=1e-5)


@pytest.mark.parametrize("upsampler", [Nearest(3), Linear(3), Lean(3), TSRNet(3), TSRNet(7, "ordinary_relu_first")])
def test_a_clip_is_rebuilt_the_same_alone_and_in_a_batch(upsampler):
    variables = init_upsampler(upsampler, 4, KEY)
    factor = upsampler.factor
    # Lean's last layer starts at zero, which would hide the others.
    variables = jax.tree.map(lambda leaf: leaf if leaf.any() else 0.1 * normal(*leaf.shape), variables)
    rebuild = jax.jit(lambda *parts: upsampler.apply(variables, Sparse(*parts), train=False))
    features = normal(2, 9, 4)
    lengths = np.array([9, 5])
    positions = np.where(np.arange(9) < lengths[:, None], np.arange(9) * factor + 1, 0)
    together = rebuild(features, positions, lengths, lengths * factor)
    alone = rebuild(features[1:, :5], positions[1:, :5], lengths[1:], lengths[1:] * factor)
    np.testing.assert_allclose(together[1, : 5 * factor], alone[0], atol=1e-5)
    assert not together[1, 5 * factor :].any()


def test_baselines_by_hand():
    sparse = Sparse(jnp.array([[[0.0], [8.0], [2.0]]]), jnp.array([[1, 5, 7]]), jnp.array([3]), jnp.array([9]))
    assert Nearest(3).apply({}, sparse, False).ravel().tolist() == [0, 0, 8, 8, 8, 2, 2, 2, 2]
    assert Linear(3).apply({}, sparse, False).ravel().tolist() == [0, 0, 2, 4, 6, 8, 5, 2, 2]


@pytest.mark.parametrize("stride", [1, 2, 3, 6])
def test_transposed_convolution_equals_its_definition(stride):
    x = normal(1, 4, 3)
    layer = TransposedConv(2, stride)
    variables = layer.init(KEY, x)
    kernel = np.asarray(variables["params"]["kernel"]).reshape(3, 5, 2)
    expected = np.tile(variables["params"]["bias"], (4 * stride, 1))
    for i, j in np.ndindex(4, 5):
        if 0 <= i * stride + j - 2 < 4 * stride:
            expected[i * stride + j - 2] += x[0, i] @ kernel[:, j]
    np.testing.assert_allclose(layer.apply(variables, x)[0], expected, atol=1e-5)


@pytest.mark.parametrize("convolution", ["depthwise", "ordinary"])
def test_blocks_put_relu_after_or_before_the_sum(convolution):
    x = normal(1, 6, 4)
    mask = np.ones((1, 6), bool)
    variables = ResidualBlock(convolution).init(KEY, x, mask, False)
    assert variables["params"]["conv"]["kernel"].shape == (3, 1 if convolution == "depthwise" else 4, 4)
    variables["params"]["bn"] = {"scale": np.zeros(4), "bias": np.array([-1.0, -1, 1, 1])}
    after = ResidualBlock(convolution).apply(variables, x, mask, False)
    before = ResidualBlock(f"{convolution}_relu_first").apply(variables, x, mask, False)
    np.testing.assert_allclose(after, np.maximum(x + np.array([-1, -1, 1, 1]), 0), atol=1e-6)
    np.testing.assert_allclose(before, x + np.array([0, 0, 1, 1]), atol=1e-6)


@pytest.mark.parametrize(("side", "size", "stride"), [(2, 3, 1), (3, 3, 2), (4, 3, 2), (9, 7, 2)])
def test_convolution_of_a_tiny_map_equals_xlas(side, size, stride):
    x = normal(2, side, side + 4, 3)
    layer = Conv2d(5, size, stride)
    variables = layer.init(KEY, x)
    kernel = variables["params"]["kernel"]
    padding = [(size // 2, size // 2)] * 2
    expected = jax.lax.conv_general_dilated(x, kernel, (stride, stride), padding, None, None, ("NHWC", "HWIO", "NHWC"))
    np.testing.assert_allclose(layer.apply(variables, x), expected, atol=1e-5)


def test_lstm_backward_pass_equals_autodiff():
    real = np.random.default_rng(0).random((7, 2, 3, 1)) < 0.8
    arguments = (normal(7, 2, 3, 16), normal(2, 4, 16, seed=1))
    weights = normal(7, 2, 3, 4, seed=2)
    ours, automatic = (
        jax.jit(jax.grad(lambda x, w, run=run: (run(x, w, real) * weights).sum(), (0, 1)))(*arguments)
        for run in (recur, recur.fun)
    )
    for mine, theirs in zip(ours, automatic, strict=True):
        np.testing.assert_allclose(mine, theirs, atol=1e-5)


def test_batch_norm_counts_real_positions_alone():
    x = jnp.array([[1.0], [3.0], [jnp.nan]])
    layer = BatchNorm()
    variables = layer.init(KEY, x, jnp.ones(3, bool), False)
    y, updated = layer.apply(variables, x, jnp.array([True, True, False]), True, mutable=["batch_stats"])
    np.testing.assert_allclose(y.ravel(), [-1, 1, 0], atol=1e-4)
    np.testing.assert_allclose(updated["batch_stats"]["mean"], 0.2)
    np.testing.assert_allclose(updated["batch_stats"]["var"], 0.9 + 0.1 * 2)
    _, untouched = layer.apply(variables, x, jnp.zeros(3, bool), True, mutable=["batch_stats"])
    assert jax.tree.map(lambda leaf: leaf.item(), untouched["batch_stats"]) == {"mean": 0, "var": 1}
