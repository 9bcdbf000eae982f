"""Every form of the convolution, in all three passes, against XLA's own."""

import json
import math
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tsr_jax.models.base_model import Pack
from tsr_jax.models.catalog import create_base_model
from tsr_jax.models.convolution import passes
from tsr_jax.models.convolution.choice import convolve, convolve_frozen, freeze_kernel
from tsr_jax.models.convolution.patches import Patches, PlanarPatches
from tsr_jax.models.convolution.winograd import POINTS, Winograd, transforms
from tsr_jax.models.layers import Conv1d, Conv2d
from tsr_jax.saved.folder import read_description, upgrade_description

pytestmark = pytest.mark.usefixtures("exact")


def library(x, kernel, stride=1):
    padding = [(len(kernel) // 2,) * 2] * 2
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def three_passes(function):
    def run(x, kernel, d_output):
        y, pull_back = jax.vjp(function, x, kernel)
        return y, *pull_back(d_output)

    return run


def assert_same_passes(ours, rng, shape, size, stride, features):
    x = rng.standard_normal(shape, np.float32)
    kernel = rng.standard_normal((size, size, shape[-1], features), np.float32)
    d_output = rng.standard_normal((*x[:, ::stride, ::stride].shape[:3], features), np.float32)
    expected = jax.jit(three_passes(lambda x, kernel: library(x, kernel, stride)))(x, kernel, d_output)
    for found, wanted in zip(jax.jit(ours)(x, kernel, d_output), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=5e-5 * np.abs(wanted).max(), strict=True)


@pytest.mark.parametrize("outputs", POINTS)
def test_the_transforms_correlate_exactly(outputs):
    rng = np.random.default_rng(outputs)
    matrices = transforms(outputs)
    window = rng.random(outputs + 2)
    taps = rng.random(3)
    found = matrices.output @ ((matrices.kernel @ taps) * (matrices.input @ window))
    np.testing.assert_allclose(found, np.correlate(window, taps), atol=1e-12)


@pytest.mark.parametrize("seed", range(24))
def test_any_form_on_any_shape_in_chunks_that_overlap(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    frames, height, width, channels, features = rng.integers(1, [12, 15, 15, 6, 6]).tolist()
    if seed % 2:
        size = 3
        stride = 1
        form = Winograd(height, width, *rng.choice(list(POINTS), 2).tolist())
    else:
        size = int(rng.choice([1, 3, 5, 7]))
        stride = int(rng.integers(1, 4))
        form = (Patches if seed % 4 else PlanarPatches)(height, width, size, stride)
    monkeypatch.setattr(passes, "CHUNK_PLACES", 3 * form.places)

    def ours(x, kernel, d_output):
        return passes.forward(form, x, form.arrange_kernel(kernel)), *passes.backward(form, x, kernel, d_output)

    assert_same_passes(ours, rng, (frames, height, width, channels), size, stride, features)


@pytest.mark.parametrize(
    ("shape", "size", "stride", "features"),
    [
        ((3, 16, 16, 3), 7, 2, 8),
        ((2, 15, 18, 3), 7, 2, 8),
        ((2, 1, 3, 3), 7, 2, 8),
        ((5, 57, 38, 64), 3, 1, 48),
        ((2, 1, 7, 64), 3, 1, 64),
        ((3, 13, 8, 64), 3, 2, 16),
        ((3, 7, 10, 128), 3, 2, 16),
        ((3, 7, 10, 128), 1, 2, 16),
        ((2, 9, 6, 16), 5, 1, 16),
    ],
)
def test_the_chosen_form(shape, size, stride, features):
    ours = three_passes(lambda x, kernel: convolve(x, kernel, stride))
    assert_same_passes(ours, np.random.default_rng(0), shape, size, stride, features)


@pytest.mark.parametrize("side", [2, 7, 14])
def test_a_frozen_kernel_serves_maps_of_any_size(side):
    rng = np.random.default_rng(side)
    x = rng.standard_normal((2, 9, 12, 4), np.float32)
    kernel = rng.standard_normal((3, 3, 4, 5), np.float32)
    np.testing.assert_allclose(convolve_frozen(x, freeze_kernel(kernel, side)), library(x, kernel), atol=5e-4)


@pytest.mark.parametrize(("platform", "convolutions"), [("cpu", 0), ("cuda", 3), ("tpu", 3)])
def test_accelerators_keep_their_own_kernels(platform, convolutions):
    x = jnp.zeros((2, 8, 8, 64))
    kernel = jnp.zeros((3, 3, 64, 64))
    program = jax.jit(three_passes(lambda x, kernel: convolve(x, kernel, 1)))
    text = jax.export.export(program, platforms=[platform])(x, kernel, x).mlir_module()
    assert text.count("stablehlo.convolution") == convolutions
    assert ("dot_general" in text) == (platform == "cpu")


@pytest.mark.parametrize(("size", "stride"), [(2, 1), (4, 1), (2, 2), (4, 2)])
def test_even_sizes_give_the_stated_shapes(size, stride):
    x = np.random.default_rng(0).standard_normal((2, 6, 9, 3), np.float32)
    layer = Conv2d(5, size, stride)
    y, variables = layer.init_with_output(jax.random.key(0), x)
    symmetric = library(x, variables["params"]["kernel"], stride)
    np.testing.assert_allclose(y, symmetric[:, : 6 // stride, : math.ceil(9 / stride)], atol=1e-5, strict=True)
    assert Conv1d(5, size).init_with_output(jax.random.key(0), x[:, 0])[0].shape == (2, 9, 5)


def test_a_model_of_format_1_keeps_its_longer_even_convolutions():
    class Even(nn.Module):
        @nn.compact
        def __call__(self, images, mask, train):
            return Conv2d(2, 4, 2, name="conv")(images).reshape(len(images), -1)

    description = json.loads(Path(__file__).with_name("stored").joinpath("v1/run/model/model.json").read_text())
    description["architecture"]["extractor"] = "Even"
    base_model = create_base_model(
        read_description(upgrade_description(description, {})).architecture, 4, {"Even": Even}
    )
    frames = np.random.default_rng(0).integers(256, size=(2, 8, 8, 3), dtype=np.uint8)
    pack = Pack(frames, np.ones(2, bool))
    features, variables = base_model.init_with_output(jax.random.key(0), [pack], False, method="extract")
    expected = library((frames / 127.5 - 1).astype(np.float32), variables["params"]["extractor"]["conv"]["kernel"], 2)
    np.testing.assert_allclose(features, expected.reshape(2, 5 * 5 * 2), atol=1e-5)
