"""The store, the batch plan and packed batches."""

import csv
import math
import shutil
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from tests.corpora import write_frames
from tsr_jax.corpora.clips import Clip, Corpus
from tsr_jax.corpora.survey import survey
from tsr_jax.data import store as store_module
from tsr_jax.data.batches import Batches, Share
from tsr_jax.data.plan import Augmentation, BatchPlan
from tsr_jax.errors import InputError
from tsr_jax.video.pickers import follow_motion, sample_positions
from tsr_jax.video.preprocess import Preprocessing
from tsr_jax.video.source import Source

PAPER = Augmentation(flip=0.5, stretch=0.2, min_frames=32, max_frames=230, multiple=4)
STILL = Augmentation(flip=0, stretch=0, min_frames=1, max_frames=0, multiple=1)
PREPROCESSING = Preprocessing(size=12, margin=4, fit="squash", interpolation="area", fps=25)
LENGTHS = [9, 14, 11, 20, 6]


def picture(clip, frame):
    """Red tells the clip, green the frame, and blue the column and row."""
    image = np.full((16, 16, 3), (40 * clip, 10 * frame, 0), np.uint8)
    image[..., 2] = 10 * np.arange(16) + 5 * np.arange(16)[:, None]
    return image


@pytest.fixture
def prepare(tmp_path):
    clips = [
        Clip(
            str(n),
            "train",
            ("A",),
            Source(write_frames(tmp_path / str(n), [picture(n, t) for t in range(length)]), 25),
            f"row {n}",
        )
        for n, length in enumerate(LENGTHS)
    ]

    def run(listed=clips, preprocessing=PREPROCESSING):
        footage = survey(Corpus(listed), tmp_path / "data", 60, 0)
        return store_module.prepare_store(listed, footage, preprocessing, tmp_path / "data", 0)

    run.clips = clips
    return run


def assert_whole(store):
    assert store.lengths.tolist() == LENGTHS
    for clip, length in enumerate(LENGTHS):
        expected = [picture(clip, frame) for frame in range(length)]
        np.testing.assert_allclose(list(store.pictures(clip, range(length))), np.array(expected)[:, 2:14, 2:14], atol=4)


def test_stores_are_keyed_by_content_and_preprocessing(prepare, tmp_path):
    store = prepare()
    assert_whole(store)
    reordered = prepare(prepare.clips[::-1])
    assert reordered.folder == store.folder and reordered.lengths.tolist() == LENGTHS[::-1]
    assert prepare(preprocessing=Preprocessing(12, 4, "pad", "area", 25)).folder != store.folder
    write_frames(tmp_path / "0", [picture(4, 7)])
    assert prepare().folder != store.folder


def test_an_interrupted_store_continues_from_its_last_whole_shard(prepare, tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "CLIPS_PER_SHARD", 2)
    serialise = store_module.tfds.core.sequential_writer.Shard.add_example
    written = []

    def add_example(shard, example):
        written.append(example)
        if len(written) == 4:
            raise KeyboardInterrupt
        serialise(shard, example)

    monkeypatch.setattr(store_module.tfds.core.sequential_writer.Shard, "add_example", add_example)
    with pytest.raises(KeyboardInterrupt):
        prepare()
    (folder,) = (path for path in (tmp_path / "data").glob("store-*") if path.is_dir())
    assert not (folder / "index.json").exists()
    (folder / "dataset_info.json").write_text("{ cut off")
    assert_whole(prepare())
    assert len(written) == 4 + 3


def test_every_damaged_image_is_named_and_no_store_is_left(prepare, tmp_path):
    for name in ("1/5.png", "3/2.png"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:60])
    with pytest.raises(InputError, match="2 faults") as error:
        prepare()
    assert "1/5.png" in str(error.value) and "3/2.png" in str(error.value)
    assert not list((tmp_path / "data").glob("store-*/*"))


def test_free_disk_is_checked_first(prepare, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(InputError, match="preparing needs about"):
        prepare()


@pytest.mark.parametrize(
    ("factor", "share", "with_dense"), [(1, 1, False), (1, 0.5, False), (3, 1, False), (3, 1, True)]
)
def test_batches_hold_the_planned_frames_and_decode_no_others(prepare, monkeypatch, factor, share, with_dense):
    store = prepare()
    decode = cv2.imdecode
    decoded = []
    monkeypatch.setattr(cv2, "imdecode", lambda *arguments: decoded.append(1) or decode(*arguments))
    options = {"factor": factor, "sampling": "proportional", "augmentation": Augmentation(0.5, 0.3, 1, 0, 1)}
    plan = BatchPlan(store.lengths, seed=(0,), batch_size=2, margin=4, shapes=3, **options)

    def pictures(clip, frames):
        return store.pictures(clip.clip, frames, clip)

    batches = Batches(pictures, 12, [[n + 1] * (n + 1) for n in range(5)], plan, share, with_dense)
    for step in range(6):
        decoded.clear()
        batch = batches.load(step)
        clips = plan.clips(step)
        frames, mask = (np.concatenate(parts) for parts in zip(*batch.packs, strict=True))
        read = [clip.frames if with_dense else clip.frames[clip.kept] for clip in clips]
        assert len(decoded) == sum(len(set(frames)) for frames in read)
        assert mask.sum() == sum(map(len, read)) and batch.packs[0].mask.sum() == np.ceil(share * mask.sum())
        for row, (clip, stretched, kept, (top, left), flip, _) in enumerate(clips):
            expected = np.array([picture(clip, t) for t in stretched])[:, top : top + 12, left : left + 12]
            expected = expected[:, :, ::-1] if flip else expected
            np.testing.assert_allclose(frames[batch.slots[row, : batch.lengths[row]]], expected[kept], atol=4)
            if with_dense:
                np.testing.assert_allclose(frames[batch.dense[0][row, : batch.dense[1][row]]], expected, atol=4)
            assert batch.labels[row, : batch.label_lengths[row]].tolist() == [clip + 1] * (clip + 1)


@pytest.mark.parametrize("share", [1, 0.5])
def test_each_host_reads_its_own_frames_alone(share):
    plan = BatchPlan(np.array(LENGTHS), seed=(0,), batch_size=2, augmentation=STILL, margin=0, shapes=2)
    read = []

    def pictures(clip, frames):
        read.extend((clip.clip, frame) for frame in frames)
        return [np.full((1, 1, 3), (clip.clip, frame, 1)) for frame in frames]

    whole, *parts = (
        Batches(pictures, 1, [[1]] * 5, plan, share, share=Share(*hosts, 8)).load(1)
        for hosts in ((0, 8), (0, 4), (4, 8))
    )
    count = whole.lengths.sum()
    assert len(read) == 2 * count and sorted(read[:count]) == sorted(read[count:])
    for pack, *halves in zip(whole.packs, *(part.packs for part in parts), strict=True):
        assert len(pack.mask) % 8 == 0
        np.testing.assert_equal(tuple(pack), tuple(map(np.concatenate, zip(*halves, strict=True))))


def test_the_plan_depends_on_seed_and_step_alone():
    def plan(seed):
        return BatchPlan(np.arange(16, 300, 20), seed=(seed,), batch_size=2, augmentation=PAPER, margin=32, shapes=4)

    walked = plan(0)
    epochs = [[clip for step in steps for clip in walked.clips(step)] for steps in (range(8), range(8, 16))]
    np.testing.assert_equal(plan(0).clips(15), epochs[1][-2:])
    orders = [[clip.clip for clip in epoch] for epoch in epochs]
    assert set(orders[0]) == set(orders[1]) == set(range(15)) and orders[0] != orders[1]
    assert [clip.clip for step in range(8) for clip in plan(1).clips(step)] != orders[0]
    for clip in epochs[0]:
        length = walked.lengths[clip.clip]
        assert (
            len(clip.frames) % 4 == 0
            and np.clip(0.8 * length - 1, 32, 230) <= len(clip.frames) <= np.clip(1.2 * length, 32, 230) + 3
        )
        assert (np.diff(clip.frames) >= (len(clip.frames) <= length)).all()


def test_adaptive_frames_follow_motion():
    assert follow_motion(np.zeros(12), 3).tolist() == [1, 4, 7, 10]
    # With the floor, the weights are 1 for eight frames and 4 for four, and the steps lie at 4, 12 and 20 of 24.
    assert follow_motion(np.repeat([0, 3], [8, 4]), 4).tolist() == [3, 8, 10]
    rng = np.random.default_rng(0)
    for length, factor in rng.integers(1, 30, (300, 2)):
        kept = follow_motion(rng.integers(10, size=length) ** rng.integers(6), factor, rng.random())
        assert len(kept) == math.ceil(length / factor) and (np.diff([-1, *kept, length]) > 0).all()


def test_joined_clips_are_read_end_to_end():
    plan = BatchPlan(np.array(LENGTHS), seed=(0,), batch_size=3, augmentation=STILL, margin=0, shapes=2, join=2)
    batches = Batches(lambda clip, frames: [clip.clip + 1] * len(frames), 1, [[n, n] for n in range(1, 6)], plan)
    for step in range(6):
        batch = batches.load(step)
        clips = [clip.clip for clip in plan.clips(step)]
        for row, members in enumerate((clips[:2], clips[2:])):
            shown = batch.packs[0].frames[batch.slots[row, : batch.dense_lengths[row]], 0, 0, 0]
            assert shown.tolist() == [n + 1 for n in members for _ in range(LENGTHS[n])]
            assert batch.labels[row, : batch.label_lengths[row]].tolist() == [n + 1 for n in members for _ in range(2)]


def test_samplers():
    rng = np.random.default_rng(0)
    assert sample_positions(11, 3, "equal", rng).tolist() == [0, 3, 6, 9]
    draws = np.array([sample_positions(11, 3, "proportional", rng) for _ in range(50)])
    assert [set(window) for window in draws.T] == [{0, 1, 2}, {3, 4, 5}, {6, 7, 8}, {9}]
    draws = np.array([sample_positions(11, 3, "random", rng) for _ in range(50)])
    assert draws.shape == (50, 4) and (np.diff(draws) > 0).all() and draws[:, 0].max() > 2


@pytest.mark.parametrize("factor", [1, 3])
def test_a_phoenix_epoch_has_little_filler_in_few_shapes(shared, factor):
    rows = csv.DictReader((shared / "phoenix2014" / "frames.tsv").read_text().splitlines(), delimiter="\t")
    lengths = np.array([int(row["frames"]) for row in rows if row["split"] == "train"])
    plan = BatchPlan(lengths, seed=(0,), batch_size=2, augmentation=PAPER, margin=32, shapes=12, factor=factor)
    batches = [plan.clips(step) for step in range(plan.steps_per_epoch)]
    shapes = [plan.shape_of(clips) for clips in batches]
    real = sum(len(clip.kept) for clips in batches for clip in clips)
    assert len(set(shapes)) <= 12 and real >= 0.9 * sum(shape.total for shape in shapes)


def test_lengths_are_bounded_without_stretching_too():
    assert Augmentation(0, 0, 1, 10, 1).lengths(np.array(LENGTHS), 0.0).tolist() == [9, 10, 10, 10, 6]


def test_a_clip_too_short_for_its_label_is_dropped_before_joining():
    plan = BatchPlan(np.array([8, 8, 6, 6]), seed=(0,), batch_size=4, augmentation=STILL, margin=0, shapes=1, join=2)
    labels = [[1, 2], [3] * 9, [4, 5, 6], [6, 7, 8]]
    blank = np.zeros((1, 1, 3), np.uint8)
    batches = Batches(lambda _, frames: [blank] * len(frames), 1, labels, plan, steps=lambda frames: frames // 2)
    for step in range(12):
        batch = batches.load(step)
        rows = plan.rows([clip.clip for clip in plan.clips(step)])
        for (first, second), found, count, frames in zip(rows, *batch[5:7], batch.lengths, strict=True):
            # The third and fourth clips each fit, but 6 6 between them needs one more step.
            kept = [2] if (first, second) == (2, 3) else [clip for clip in (first, second) if clip != 1]
            assert found[:count].tolist() == [label for clip in kept for label in labels[clip]]
            assert frames == plan.lengths[kept].sum()
