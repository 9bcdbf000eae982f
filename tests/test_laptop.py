"""The parts of the recipe for camera video on a CPU, and the whole of it on a tiny corpus."""

import json
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.corpora import TINY, flags, write_corpus
from tests.parity import weights
from tests.test_steps import KEY, make_batch
from tsr_jax.data.distortion import Distortion
from tsr_jax.data.plan import Augmentation, BatchPlan
from tsr_jax.defaults import CAMERA_AUGMENTATION
from tsr_jax.models.base_model import init_base_model
from tsr_jax.models.catalog import Architecture, create_base_model
from tsr_jax.saved.folder import load_model
from tsr_jax.training.state import create_optimiser
from tsr_jax.training.steps import Objective

UNCHANGED = Distortion(scale=1, degrees=0, shift=(0, 0), gain=1, offset=0, repeats_edge=False)
PLAIN = Augmentation(0.5, 0.2, 1, 0, 1)


def plan(augmentation=PLAIN, **options):
    lengths = np.arange(10, 20)
    return BatchPlan(lengths, seed=(0,), batch_size=2, augmentation=augmentation, margin=4, shapes=2, **options)


def test_distortions_solved_by_hand():
    square = np.random.default_rng(0).integers(256, size=(12, 12, 3), dtype=np.uint8)
    crop = square[1:9, 3:11]

    def distorted(**changes):
        return UNCHANGED._replace(**changes).apply(square, (1, 3), 8)

    np.testing.assert_array_equal(distorted(), crop)
    np.testing.assert_array_equal(distorted(degrees=90), np.rot90(crop))
    np.testing.assert_array_equal(distorted(shift=(0.25, -0.125)), square[2:10, 1:9])
    np.testing.assert_allclose(distorted(gain=1.5, offset=-0.2), np.clip(crop * 1.5 - 51, 0, 255), atol=0.5)
    assert not distorted(shift=(0, 0.5))[:3].any()
    np.testing.assert_array_equal(distorted(shift=(0, 0.5), repeats_edge=True)[0], square[0, 3:11])
    white = np.full((8, 8, 3), 255, np.uint8)
    np.testing.assert_array_equal(
        UNCHANGED._replace(scale=0.5).apply(white, (0, 0), 8)[..., 0], np.pad(white[:4, :4, 0], 2)
    )


def test_distortions_come_from_the_plan_and_change_nothing_else_in_it():
    camera, again = (plan(replace(PLAIN, **CAMERA_AUGMENTATION)) for _ in range(2))
    drawn = [clip.distortion for step in range(200) for clip in camera.clips(step)]
    assert len(set(drawn)) == 400 and [clip.distortion for clip in again.clips(150)] == drawn[300:302]
    values = np.array([[each.scale - 1, each.degrees, *each.shift, each.gain - 1, each.offset] for each in drawn])
    bounds = np.array([0.3, 11, 0.125, 0.125, 0.5, 0.15])
    np.testing.assert_allclose([values.min(axis=0), values.max(axis=0)], [-bounds, bounds], rtol=0.05)
    np.testing.assert_equal([clip._replace(distortion=None) for clip in camera.clips(7)], plan().clips(7))


def test_a_small_corpus_is_repeated_within_an_epoch():
    assert plan(epoch_frames=100).steps_per_epoch == 5
    repeated = plan(epoch_frames=3 * 145)
    clips = [clip.clip for step in range(repeated.steps_per_epoch) for clip in repeated.clips(step)]
    assert np.bincount(clips).tolist() == [3] * 10 and clips[:10] != clips[10:20]


def test_the_rate_warms_up_decays_and_is_shared():
    params = {"whole": np.float32(0), "half": np.float32(0)}
    optimiser = create_optimiser(1.0, 0.0, [5], 0.1, warmup_steps=3, rate_shares={"whole": 1.0, "half": 0.5})
    state = optimiser.init(params)
    moves = []
    for _ in range(6):
        # Under a constant gradient, Adam's step is its rate.
        updates, state = optimiser.update(dict.fromkeys(params, np.float32(-1)), state, params)
        moves.append([updates["whole"], updates["half"]])
    np.testing.assert_allclose(moves, np.outer([0.25, 0.5, 0.75, 1, 1, 0.1], [1, 0.5]), rtol=1e-4)


def test_adamw_follows_a_cosine_clips_and_decays_apart_from_the_gradient():
    optimiser = create_optimiser(1.0, 0.5, [2], 0.2, kind="adamw", decay="cosine")
    params = {"pushed": np.float32(0), "idle": np.float32(2)}
    state = optimiser.init(params)
    for rate, gradient in zip([1, 0.6, 0.2, 0.2], [-5, -500, -5, -50], strict=True):
        # Once clipped the gradient is constant, so Adam's step is its rate.
        updates, state = optimiser.update({"pushed": np.float32(gradient), "idle": np.float32(0)}, state, params)
        np.testing.assert_allclose([updates["pushed"], updates["idle"]], [rate, -rate], rtol=1e-4)


@pytest.fixture
def imagenet(tmp_path, monkeypatch):
    """Seeded weights under torchvision's names stand in for ImageNet's."""
    monkeypatch.chdir(tmp_path)
    write_corpus(tmp_path / "corpus")
    state = weights.state_dict(Path(weights.__file__).with_name("vac.keys.tsv"), 0)
    resnet = {key.removeprefix("conv2d."): value for key, value in state.items() if key.startswith("conv2d.")}
    save_file(resnet, "imagenet.safetensors")
    return resnet


def test_the_job_keeps_frozen_stages_and_resumes_exactly(tsr, imagenet, monkeypatch):
    settings = TINY | {"data.source": "corpus", "data.size": 16, "model.pretrained_file": "imagenet.safetensors"}
    job = ["--config=laptop", *flags(settings | {"stage1.epoch_frames": 200, "stage2.epoch_frames": 0})]
    tsr(*job, "--workdir=run", "--config.stage1.epochs=1", "--config.factor=1")
    assert "continuing after epoch 1" in tsr(*job, "--workdir=run").err
    assert "tsrnet" in tsr(*job, "--workdir=unbroken").out
    assert len({Path(run, "model/model.json").read_text() for run in ("run", "unbroken")}) == 1
    assert json.loads(Path("run/model/model.json").read_text())["preprocessing"]["fps"] == 15

    variables = load_model(Path("run")).variables
    params, statistics = (variables[collection]["extractor"] for collection in ("params", "batch_stats"))
    for stage, is_frozen in ((1, True), (2, True), (3, False)):
        kernel = params[f"layer{stage}_1"]["conv2"]["kernel"].transpose(3, 2, 0, 1)
        assert np.array_equal(kernel, imagenet[f"layer{stage}.1.conv2.weight"]) == is_frozen
        mean = statistics[f"layer{stage}_1"]["bn2"]["mean"]
        assert np.array_equal(mean, imagenet[f"layer{stage}.1.bn2.running_mean"]) == is_frozen
    np.testing.assert_array_equal(params["bn1"]["scale"], imagenet["bn1.weight"])
    assert "layer4_0" not in params
    assert "times the speed of float32" in tsr("quantize", "--model=run", "--out=int8", "corpus/0.mp4").out
    monkeypatch.setattr("tsr_jax.inference.quantize.speedup", lambda *_: 0.8)
    assert "use the float model" in tsr("quantize", "--model=run", "--out=slower", "corpus/0.mp4").out


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the advice is for CPUs")
def test_custom_on_a_cpu_gives_its_time_and_names_laptop_before_preparing(tsr, imagenet, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("tsr_jax.job.prepare.prepare_store", stop)
    monkeypatch.setattr("tsr_jax.job.estimate._product_speed", lambda: 1e9)
    log = tsr("--config=custom", "--config.data.source=corpus", status=130).err
    # 80 epochs of 8 clips of 24 frames, at three passes of 1.82 G multiply-adds.
    assert "roughly 23 hours" in log and "--config=laptop" in log
    assert "roughly" not in tsr("--config=laptop", "--config.data.source=corpus", status=130).err


@pytest.mark.parametrize("frozen_statistics", [False, True])
def test_which_statistics_training_moves(frozen_statistics):
    options = {"frozen_stages": 1, "frozen_statistics": frozen_statistics}
    base_model = create_base_model(Architecture("light", "resnet18_cut", 16), 5, {}, **options)
    variables = init_base_model(base_model, 8, KEY)
    _, (_, after) = jax.jit(Objective(base_model))(variables, None, make_batch(), KEY)
    moved = {name for name, part in after["extractor"].items() if name != "bn1" and part["bn1"]["mean"].any()}
    assert moved == (set() if frozen_statistics else {"layer2_0", "layer2_1", "layer3_0", "layer3_1"})
