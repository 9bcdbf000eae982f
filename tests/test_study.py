"""`study`, `cost`, and the upsamplers that serve any factor."""

import csv
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

import tsr_jax
from tests.corpora import TINY, clip_frames, flags, write_clip, write_corpus
from tsr_jax.inference.transcription import ClipInfo, Transcription
from tsr_jax.main import main
from tsr_jax.methods import DENSE, Method
from tsr_jax.models.base_model import init_upsampler
from tsr_jax.models.catalog import Architecture
from tsr_jax.models.upsamplers import Linear, Sparse
from tsr_jax.saved.model import SavedModel
from tsr_jax.settings.request import load_request
from tsr_jax.study.cost import count_cost, matching_side
from tsr_jax.study.sweep import Study, _variants
from tsr_jax.study.tables import against_dense, recommend
from tsr_jax.video.preprocess import Preprocessing

SETTINGS = TINY | {"data.source": "corpus", "stage1.epochs": 60, "stage1.save_every": 60, "stage1.decay_epochs": 50}
SETTINGS |= {"stage1.learning_rate": 0.01, "stage2.initial_detail": 0, "stage2.max_factor": 4, "data.size": 12}
JOB = ["--config=demo", "--workdir=run", *flags(SETTINGS)]
STUDY = ["study", *JOB, "--factors=2,3", "--rivals=2"]


@pytest.fixture(scope="module")
def studied(tmp_path_factory):
    folder = tmp_path_factory.mktemp("studied")
    manifest = write_corpus(folder / "corpus")
    manifest.write_text(manifest.read_text().replace("\n8.mp4", "\n0<b>.mp4"))
    (folder / "corpus/8.mp4").rename(folder / "corpus/0<b>.mp4")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(STUDY) == 0
    return folder


def test_a_study_has_every_method_and_runs_again_without_training(studied, tsr, monkeypatch):
    monkeypatch.chdir(studied)
    rows = json.loads(Path("run/results.json").read_text())
    methods = [
        (name, n, None) for n in (2, 3) for name in ("nearest", "linear", "tsrnet", "lean", "adaptive", "guided")
    ]
    expected = [("dense", 1, None), *methods, ("dense", 1, "data.size=8"), ("nearest", 2, "stage1.factor=2")]
    assert [(row["method"], row["factor"], row.get("variant")) for row in rows if row["split"] == "test"] == expected
    table = list(csv.DictReader(Path("run/study/results.csv").read_text().splitlines()))
    assert [float(line["WER"]) for line in table] == [row["wer"] for row in rows]
    assert Path("run/study/results.tex").read_text().count(r"\\") == len(rows) + 1
    assert [file.read_bytes()[:4] for file in Path("run/study").glob("*.pdf")] == [b"%PDF"] * 5
    page = Path("run/study/report.html").read_text()
    assert re.findall(r'(?:src|href)="(\w+)', page) == ["data"] * 5
    assert "0&lt;b&gt;.mp4" in page and "<b>" not in page

    again = tsr(*STUDY)
    assert ", epoch" not in again.err and "Recommended for a budget of 1 points" in again.out
    assert json.loads(Path("run/results.json").read_text()) == rows


@pytest.mark.parametrize("method", ["lean", "adaptive", "guided"])
def test_the_factor_is_a_dial(studied, tsr, monkeypatch, tmp_path, method):
    monkeypatch.chdir(studied)
    for factor in (2, 4):
        predict = ["predict", "--model=run", f"--method={method}", f"--factor={factor}", "--format=ctm"]
        assert [line.split()[4] for line in tsr(*predict, "corpus/10.mp4").out.splitlines()] == ["RED", "BLUE"]
    recognizer = tsr_jax.load("run")
    assert recognizer.log_probs(clip_frames("RED BLUE", side=12)[:21], 5, method=method).shape == (6, 4)
    # Only a model that was trained on joined sentences reads long signing.
    recognizer.model = replace(recognizer.model, join=2)
    long = write_clip(tmp_path / "long.mp4", "RED GREEN BLUE " * 6)
    assert recognizer.predict(long, 3, method=method)[-1].end > 7
    assert len(recognizer.align("corpus/10.mp4", ["RED", "BLUE"], 3, method=method)) == 2
    assert "no tsrnet for factor 4" in tsr(*predict, "--method=tsrnet", "corpus/10.mp4", status=1).err


def test_a_study_of_some_methods_trains_no_others(studied, tsr, monkeypatch, tmp_path):
    monkeypatch.chdir(shutil.copytree(studied, tmp_path / "copy"))
    study = ["study", *JOB, "--workdir=some", "--config.init=run", "--config.stage1.epochs=0", "--factors=5"]
    assert "choose from tsrnet" in tsr(*study, "--methods=linear", status=1).err
    tsr(*study, "--methods=guided")
    assert [folder.name for folder in Path("some").glob("stage2*")] == ["stage2-guided"]
    assert Path("some/study/report.html").exists()


def test_guided_reads_a_long_recording_in_flat_memory_and_as_int8(studied, tsr, monkeypatch, tmp_path):
    monkeypatch.chdir(shutil.copytree(studied, tmp_path / "copy"))
    record = Path("run/model/model.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"method": "guided", "factor": 4}))
    assert "Glosses changed: 0 of 16" in tsr("quantize", "--model=run", "--out=int8", "corpus").out
    assert tsr("predict", "--model=int8", "corpus/10.mp4").out == "RED BLUE\n"

    recognizer = tsr_jax.load("run")
    model = replace(recognizer.model, join=2)
    compiled = recognizer.compiled
    transcription = Transcription(model, compiled, compiled.extraction(), ClipInfo("a"), [model.own], whole=False)
    signing = clip_frames("RED GREEN BLUE " * 10, side=12)
    for picture in [*signing, *[signing[-1]] * 600, *signing]:
        transcription.feed(picture)
        assert len(transcription._thumbnails) < 4 * 64
    transcription.end()
    transcription.finish()
    assert len(transcription.rests) == 1 and transcription.transcript(model.own).glosses[-1].end > 52


@pytest.mark.parametrize("width", [512, 1024])
def test_lean_has_a_tenth_of_the_parameters(width):
    def size(name):
        shapes = jax.eval_shape(lambda: init_upsampler(Method(name, 4).upsampler(), width, jax.random.key(0)))
        return sum(leaf.size for leaf in jax.tree.leaves(shapes["params"]))

    assert 10 * size("lean") <= size("tsrnet")


def test_lean_starts_as_linear_interpolation():
    lean = Method("lean", 3).upsampler()
    features = np.random.default_rng(0).random((1, 3, 4), np.float32)
    sparse = Sparse(features, np.array([[1, 2, 7]]), np.array([3]), np.array([9]))
    rebuilt = lean.apply(init_upsampler(lean, 4, jax.random.key(0)), sparse, False)
    np.testing.assert_array_equal(rebuilt, Linear(3).apply({}, sparse, False))


def test_cost_is_the_papers():
    preprocessing = Preprocessing(224, 32, "squash", "bilinear", 25)
    model = SavedModel(Architecture("mstnet", "resnet34", 1024), ("",) * 1295, preprocessing, {})
    dense, sparse = (count_cost(model, {}, method, 200, "depthwise") for method in (DENSE, Method("tsrnet", 3)))
    assert sum(dense.parameters.values()) == 120_520_064 and sparse.parameters["upsampler"] == 61_023_232
    assert sum(dense.multiply_adds.values()) == pytest.approx(744e9, rel=0.002)
    assert 1 - sum(sparse.multiply_adds.values()) / sum(dense.multiply_adds.values()) == pytest.approx(0.65, abs=0.01)


def test_smaller_frames_match_the_work_and_not_the_area():
    preprocessing = Preprocessing(224, 32, "squash", "bilinear", 25)
    # The root of 3 gives 129, whose maps round up to a quarter more work.
    assert matching_side(SavedModel(Architecture("vac", "resnet18", 16), ("",), preprocessing, {}), {}, 3) == 128


def test_cost_of_a_config_by_hand(tsr):
    settings = flags({"data.size": 8, "model.width": 16, "model.base": "cnn_bilstm"})
    rows = json.loads(tsr("cost", "--config=demo", *settings, "--frames=10", "--classes=5", "--format=json").out)
    frame = 4 * 48 * 16 + 9 * 16 * 32 + 32 * 16
    step = 2 * 2 * (16 + 8) * 32 + 16 * 5
    assert rows[0]["multiply_adds"] == {"extractor": 10 * frame, "upsampler": 0, "temporal": 10 * step}
    assert rows[1]["multiply_adds"] == {"extractor": 3 * frame, "upsampler": 0, "temporal": 12 * step}
    assert all(seconds > 0 for row in rows for seconds in row["seconds"].values())


def test_the_recommendation_is_chosen_on_dev_alone():
    def rows(split, *errors):
        return [
            {"split": split, "method": "lean" if n > 1 else "dense", "factor": n, "wer": wrong}
            | {"clips": {"a": [wrong, 100]}, "multiply_adds": {"extractor": 12 // n}}
            for n, wrong in enumerate(errors, start=1)
        ]

    both = against_dense(rows("dev", 20, 20, 21, 25) + rows("test", 20, 30, 30, 20))
    assert "lean at factor 3" in recommend(both, 1) and "lean at factor 2" in recommend(both, 0.5)
    assert "No factor is recommended" in recommend(both[4:], 1)


def test_ablations_and_seeds_change_one_setting_each():
    labels = [
        variant.label
        for variant in _variants(load_request("phoenix", {}), Path(), Study([3], 2, True, [4]), lambda _: 112)
    ]
    assert labels[:4] == ["seed=1", "stage2.sampling=equal", "stage2.sampling=random", "stage2.loss=l2"]
    assert len(labels) == 11 and labels[-4:] == [
        "model.base=vac",
        "model.base=cnn_bilstm",
        "data.size=112",
        "stage1.factor=4",
    ]
