"""Thumbnails, and the upsampler that sees them. Its whole job is among the tests of the study."""

import functools

import cv2
import jax
import numpy as np
import pytest

from tests.corpora import write_frames
from tests.test_steps import KEY, make_batch, setup
from tests.test_video import write_video
from tsr_jax.corpora.clips import Clip, Corpus
from tsr_jax.corpora.survey import survey
from tsr_jax.data.batches import Batches, Targets
from tsr_jax.data.plan import Augmentation, BatchPlan
from tsr_jax.data.store import prepare_store
from tsr_jax.defaults import CAMERA_AUGMENTATION
from tsr_jax.methods import Method
from tsr_jax.models.base_model import init_upsampler
from tsr_jax.models.catalog import Architecture
from tsr_jax.models.upsamplers import Nearest, Sparse
from tsr_jax.saved.model import SavedModel
from tsr_jax.study.cost import count_cost
from tsr_jax.training.steps import Objective
from tsr_jax.video.frames import read_frames
from tsr_jax.video.framing import WHOLE, Framing
from tsr_jax.video.preprocess import Preprocessing
from tsr_jax.video.source import Source
from tsr_jax.video.thumbnails import shrink, thumbnail_side

pytestmark = pytest.mark.usefixtures("exact")


def scenes(count, height, width):
    """Smooth pictures with no symmetry, so that any shift, turn or swap of channels shows."""
    coarse = np.random.default_rng(0).integers(256, size=(count, 5, 5, 3), dtype=np.uint8)
    return np.array([cv2.resize(picture, (width, height), interpolation=cv2.INTER_CUBIC) for picture in coarse])


def assert_alike(thumbnail, picture):
    expected = cv2.resize(picture, (thumbnail_side(len(picture)),) * 2, interpolation=cv2.INTER_AREA)
    assert np.abs(thumbnail.astype(int) - expected).mean() < 3


@pytest.mark.parametrize(
    ("preprocessing", "video", "source"),
    [
        (Preprocessing(224, 32, "squash", "bilinear", 30), {}, {}),
        (Preprocessing(224, 32, "pad", "area", 30), {"turn": (90, True)}, {"crop": (30, 100, 300, 400)}),
        (Preprocessing(80, 0, "pad", "area", 30), {"aspect": "3/4"}, {}),
        (Preprocessing(80, 6, "pad", "area", 30, Framing(1.0, WHOLE)), {}, {}),
        (Preprocessing(12, 2, "pad", "area", 30), {}, {"crop": (7, 9, 10, 10)}),
    ],
)
def test_a_thumbnail_from_the_decoder_is_its_frame_shrunk(tmp_path, preprocessing, video, source):
    path = write_video(tmp_path / "a.mp4", scenes(3, 360, 640), **video)
    for frame in read_frames(Source(path, **source), preprocessing):
        picture = preprocessing.crop(frame())
        assert_alike(frame.thumbnail(), picture)


@pytest.mark.parametrize("size", [32, 224])
@pytest.mark.parametrize("camera", [{}, CAMERA_AUGMENTATION])
def test_training_thumbnails_share_their_clips_augmentation(tmp_path, size, camera):
    clips = [Clip("a", "train", ("A",), Source(write_frames(tmp_path / "a", scenes(9, 64, 64)), 25), "row 1")]
    preprocessing = Preprocessing(size, size // 7, "squash", "bilinear", 25)
    store = prepare_store(clips, survey(Corpus(clips), tmp_path, 60, 0), preprocessing, tmp_path, 0)
    augmentation = Augmentation(0.5, 0.4, 1, 0, 1, **camera)
    plan = BatchPlan(
        store.lengths,
        seed=(0,),
        batch_size=1,
        augmentation=augmentation,
        margin=preprocessing.margin,
        shapes=1,
        factor=2,
        max_factor=5,
        sampling="proportional",
    )
    batches = Batches(
        lambda clip, frames: store.pictures(0, frames, clip),
        size,
        [[1]],
        plan,
        read_thumbnails=lambda clip, frames: store.thumbnails(0, frames, clip),
        with_targets=True,
    )
    for step in range(8):
        batch = batches.load(step)
        (clip,) = plan.clips(step)
        pictures = np.array(list(store.pictures(0, clip.frames, clip)))
        for thumbnail, picture in zip(batch.thumbnails[0], pictures, strict=False):
            assert_alike(thumbnail, picture)
        assert not batch.thumbnails[0, len(pictures) :].any()

        frames, mask = batch.packs[0]
        count = batch.targets.lengths[0]
        targets = batch.targets.positions[0, :count]
        assert count == min(len(clip.kept), len(pictures) - len(clip.kept))
        assert len({*targets, *clip.kept}) == count + len(clip.kept) == mask.sum()
        np.testing.assert_array_equal(frames[batch.targets.slots[0, :count]], pictures[targets])
        np.testing.assert_array_equal(frames[batch.slots[0, : len(clip.kept)]], pictures[clip.kept])


def test_the_feature_loss_by_hand():
    objective, _, frozen = setup("vac", factor=3)
    batch = make_batch(factor=3)
    features = np.asarray(objective.base_model.apply(frozen, batch.packs, False, method="extract"))
    # Steps 1 and 5 of the first clip repeat its kept frames 0 and 2. The second clip has no target.
    targets = Targets(np.array([[30, 31], [7, 7]]), np.array([[1, 5], [1, 1]]), np.array([2, 0]))
    weighted = Objective(objective.base_model, Nearest(3), feature_weight=50)
    without, _ = weighted({}, frozen, batch, KEY)
    with_targets, _ = weighted({}, frozen, batch._replace(targets=targets), KEY)
    error = np.square(features[[0, 2]] - features[[30, 31]]).sum() / np.square(features[[30, 31]]).sum()
    assert float(with_targets - without) == pytest.approx(50 * error, rel=1e-3)


@pytest.mark.parametrize("train", [False, True])
def test_guided_sees_skipped_frames_but_no_padding(train):
    rng = np.random.default_rng(0)
    guided = Method("guided", 4).upsampler()
    fresh = init_upsampler(guided, 8, KEY, 8)
    params = jax.tree.map(lambda leaf: rng.normal(0, 0.3, leaf.shape).astype(np.float32), fresh["params"])
    features = rng.random((1, 5, 8), np.float32)
    thumbnails = rng.integers(256, size=(1, 20, 8, 8, 3), dtype=np.uint8)

    @functools.partial(jax.jit, static_argnums=0)
    def rebuild(room, thumbnails):
        positions = 4 * np.arange(room)[None]
        sparse = Sparse(features[:, :room], positions, np.array([3]), np.array([10]), thumbnails[:, : 4 * room])
        rebuilt, _ = guided.apply(fresh | {"params": params}, sparse, train, mutable=["batch_stats"])
        return rebuilt[0]

    alone = rebuild(3, thumbnails)
    padded = rebuild(5, thumbnails)
    np.testing.assert_allclose(padded[:10], alone[:10], atol=1e-4 * alone.max())
    assert not padded[10:].any()
    thumbnails[0, 6] = 0
    assert np.abs(rebuild(3, thumbnails) - alone)[6].max() > 0.01 * alone.max()


def test_guided_keeps_to_its_budgets():
    preprocessing = Preprocessing(224, 32, "squash", "bilinear", 25)
    model = SavedModel(Architecture("vac", "resnet18", 1024), ("",) * 1295, preprocessing, {})
    costs = {name: count_cost(model, {}, Method(name, 8), 200, "depthwise") for name in ("guided", "lean", "tsrnet")}
    assert 5 * costs["guided"].parameters["upsampler"] <= costs["tsrnet"].parameters["upsampler"]
    for_thumbnails = costs["guided"].multiply_adds["upsampler"] - costs["lean"].multiply_adds["upsampler"]
    assert 0 < for_thumbnails / 200 <= 0.02 * costs["guided"].multiply_adds["extractor"] / 25


@pytest.mark.parametrize("frame_side", [32, 40, 80, 224])
def test_a_thumbnail_is_close_to_the_exact_average(frame_side):
    side = thumbnail_side(frame_side)
    picture = np.zeros((frame_side, frame_side, 3), np.uint8)
    picture[frame_side // 5 : frame_side // 2, frame_side // 3 :] = 200
    fine = picture.repeat(side, axis=0).repeat(side, axis=1)[..., 0]
    exact = fine.reshape(side, frame_side, side, frame_side).mean(axis=(1, 3))
    assert np.abs(shrink(picture, side)[..., 0] - exact).mean() < 1
