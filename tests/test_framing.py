"""Bringing pictures of other shapes to the framing of the training videos."""

import json
from pathlib import Path

import numpy as np
import pytest

import tsr_jax
from tests.corpora import TINY, flags, write_frames
from tsr_jax.video.encoding import encode_video
from tsr_jax.video.frames import read_frames, read_stretches
from tsr_jax.video.framing import WHOLE, Box, Framing
from tsr_jax.video.preprocess import Preprocessing
from tsr_jax.video.reframing import measure_framing
from tsr_jax.video.source import Source

SQUARE = Preprocessing(32, 0, "pad", "area", 25, Framing(1.0, WHOLE))


def signing(sentence="LEFT RIGHT", seed=0):
    """A grey square in which a white hand moves down one side for each gloss."""
    frames = np.full((12 * len(sentence.split()), 32, 32, 3), 60 + seed, np.uint8)
    for index, frame in enumerate(frames):
        gloss, step = divmod(index, 12)
        left = {"LEFT": 4, "RIGHT": 22}[sentence.split()[gloss]]
        frame[2 + 2 * step : 8 + 2 * step, left : left + 6] = 255
    return frames


def padded(frames, left=0, right=0, top=0, bottom=0):
    return np.pad(frames, ((0, 0), (top, bottom), (left, right), (0, 0)), constant_values=20)


def read(folder, frames, preprocessing=SQUARE, **source):
    return np.array([frame() for frame in read_frames(Source(write_frames(folder, frames), **source), preprocessing)])


@pytest.mark.parametrize(
    ("framing", "aspect", "moving", "expected"),
    [
        (Framing(1, WHOLE), 2, None, (0.25, 0, 0.75, 1)),
        (Framing(1, WHOLE), 0.5, Box(0.1, 0.3, 0.2, 0.4), (0, 0.25, 1, 0.75)),
        # Off centre, and at the picture's edge.
        (Framing(1, WHOLE), 2, Box(0.2, 0.2, 0.4, 0.8), (0.05, 0, 0.55, 1)),
        (Framing(1, WHOLE), 2, Box(0.9, 0.2, 1, 0.8), (0.5, 0, 1, 1)),
        # Wider than any square inside the picture.
        (Framing(1, WHOLE), 2, Box(0.125, 0.2, 0.875, 0.8), (0.125, -0.25, 0.875, 1.25)),
        # A signer who fills an upright picture, for a model whose signers took the middle half of a wide one.
        (Framing(2, Box(0.25, 0, 0.75, 1)), 0.5, Box(0, 0.3, 1, 0.7), (-0.5, 0.25, 1.5, 0.75)),
        (Framing(1, Box(0.4, 0.4, 0.6, 0.6)), 2, WHOLE, (0, -0.5, 1, 1.5)),
    ],
)
def test_windows_solved_by_hand(framing, aspect, moving, expected):
    np.testing.assert_allclose(framing.window(aspect, moving), expected, atol=1e-9)


def test_a_window_always_has_the_shape_and_holds_the_movement():
    rng = np.random.default_rng(0)
    for _ in range(2000):
        reach, moving = (Box(*np.sort(rng.random((2, 2)), axis=0).ravel()) for _ in range(2))
        trained, aspect = np.exp(rng.uniform(-1, 1, 2))
        window = Framing(trained, reach).window(aspect, moving)
        assert window.size[0] / window.size[1] * aspect == pytest.approx(trained)
        assert (window.start <= moving.start + 1e-9).all() and (window.stop >= moving.stop - 1e-9).all()


@pytest.mark.parametrize("bars", [{"left": 12, "right": 12}, {"top": 5, "bottom": 5}, {"left": 40, "right": 6}])
def test_bars_are_cut_away(tmp_path, bars):
    np.testing.assert_array_equal(read(tmp_path, padded(signing(), **bars)), signing())


def test_hands_are_not_cut_off_even_if_they_come_late(tmp_path):
    frames = padded(np.concatenate([signing()] * 4), left=16, right=16)
    frames[-6:, 10:16, 0:6] = (255, 0, 0)
    last = read(tmp_path, frames)[-1]
    assert ((last[..., 0] > 200) & (last[..., 1] < 50)).sum() >= 6


def test_the_same_shape_and_a_source_that_opts_out_are_read_whole(tmp_path):
    plain = Preprocessing(32, 0, "pad", "area", 25)
    nearly = np.tile(signing(), (1, 2, 2, 1))[:, 1:]
    wide = padded(signing(), left=12, right=12)
    np.testing.assert_array_equal(read(tmp_path / "a", nearly), read(tmp_path / "a", nearly, plain))
    np.testing.assert_array_equal(read(tmp_path / "b", wide, reframe=False), read(tmp_path / "b", wide, plain))


def test_each_stretch_gets_its_own_window_within_its_crop(tmp_path):
    frames = np.concatenate([padded(signing(), left=40, top=9), padded(signing(), right=40, top=9)])
    folder = write_frames(tmp_path, frames)
    sources = [Source(folder, 25, start=start, end=start + 0.96, crop=(0, 9, 72, 32)) for start in (0, 0.96)]
    for stretch in read_stretches(sources, SQUARE, lambda _, frame: frame()):
        np.testing.assert_array_equal(stretch, signing())


def test_the_framing_is_that_of_the_commonest_shape(tmp_path):
    wide = Source(write_frames(tmp_path / "wide", padded(signing(), left=16, right=16)))
    square = Source(write_frames(tmp_path / "square", signing()))
    framing = measure_framing([(wide, 2.0), (square, 1.0), (wide, 2.0)], 25, workers=0)
    assert framing.aspect == 2
    # Every second frame is looked at, so the hand is last seen down to row 27.
    expected = (20.5 / 64 - 0.05, 2.5 / 32 - 0.05, 43.5 / 64 + 0.05, 27.5 / 32 + 0.05)
    np.testing.assert_allclose(framing.reach, expected, atol=0.005)


def test_a_corpus_of_mixed_shapes_trains_and_its_model_reads_any_shape(tsr, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shapes = [{}, {"left": 24, "right": 24}, {}, {"top": 16, "bottom": 16}, {}]
    rows = ["video,glosses,split"]
    for index in range(12):
        sentence = ("LEFT RIGHT", "RIGHT LEFT")[index % 2]
        Path(f"{index}.mp4").write_bytes(encode_video(padded(signing(sentence, index), **shapes[index % 5]), 25))
        rows.append(f"{index}.mp4,{sentence},{'train' if index < 8 else 'test'}")
    Path("manifest.csv").write_text("\n".join(rows))
    settings = TINY | {"data.source": "manifest.csv", "data.dev_share": 0, "factor": 1, "data.margin": 0}
    settings |= {"stage1.epochs": 50, "stage1.save_every": 50, "stage1.decay_epochs": 45, "stage1.learning_rate": 0.01}
    assert "5 of the 12 clips have another shape than 1.00:1" in tsr("--config=demo", *flags(settings)).err
    assert json.loads(Path("runs/demo/results.json").read_text())[0]["wer"] == 0

    Path("new.mp4").write_bytes(encode_video(padded(signing("RIGHT LEFT"), left=90, right=6), 25))
    output = tsr("predict", "--model=runs/demo", "new.mp4", "0.mp4")
    assert output.out == "new.mp4\tRIGHT LEFT\n0.mp4\tLEFT RIGHT\n"
    assert output.err.startswith("new.mp4: its shape is 4.00:1, and the model was trained on 1.00:1. Reading the 32x32")
    assert "0.mp4" not in output.err
    assert "its shape is" in tsr("align", "--model=runs/demo", "new.mp4", "--glosses=RIGHT LEFT").err
    assert tsr("predict", "--model=runs/demo", "--no-reframe", "new.mp4").err == ""
    recognizer = tsr_jax.load("runs/demo")
    assert recognizer.predict("new.mp4") != recognizer.predict("new.mp4", reframe=False)
