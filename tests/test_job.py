"""The whole job on a tiny corpus, and what running it again does."""

import json
import re
import shlex
import shutil
from pathlib import Path

import filelock
import flax.linen as nn
import jax
import numpy as np
import pytest

import tsr_jax
from tests.corpora import TINY, clip_frames, flags, repackage, write_clip, write_corpus, write_frames
from tsr_jax.corpora.options import ReadOptions
from tsr_jax.inference.quantize import calibration_sources
from tsr_jax.job import inputs
from tsr_jax.job.start import load_start
from tsr_jax.main import main
from tsr_jax.methods import METHODS, MethodKind
from tsr_jax.models.upsamplers import Nearest, Upsampler
from tsr_jax.saved.folder import load_model
from tsr_jax.training import loop
from tsr_jax.video.pickers import EvenPicker
from tsr_jax.video.source import Source

SETTINGS = TINY | {"data.source": "corpus/manifest.csv", "stage1.epochs": 60, "stage1.save_every": 20}
SETTINGS |= {"stage1.decay_epochs": 50, "stage1.learning_rate": 0.01, "stage2.initial_detail": 0}


def job(workdir="run", **changes):
    return [
        "--config=demo",
        f"--workdir={workdir}",
        *flags(SETTINGS | {k.replace("__", "."): v for k, v in changes.items()}),
    ]


def read(path):
    return json.loads(Path(path).read_text())


def edit(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    write_corpus(folder / "corpus")
    edit(folder / "corpus/manifest.csv", "11.mp4,BLUE GREEN", "11.mp4,BLUE UNSEEN")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(job()) == 0
    return folder


@pytest.fixture(autouse=True)
def copy_of_finished(finished, tmp_path, monkeypatch):
    shutil.copytree(finished, tmp_path / "moved")
    monkeypatch.chdir(tmp_path / "moved")


def test_results_count_an_unseen_gloss_as_an_error(tsr):
    rows = read("run/results.json")
    methods = [("dense", 1), ("nearest", 2), ("linear", 2), ("tsrnet", 2)]
    assert [(r["split"], r["method"], r["factor"]) for r in rows] == [(s, *m) for s in ("dev", "test") for m in methods]
    counts = {"wer": 25, "werd": 0, "sub": 1, "del": 0, "ins": 0, "words": 4}
    assert rows[4] == {"split": "test", "method": "dense", "factor": 1, "protocol": "plain", **counts}
    assert Path("run/evaluation/test-dense-x1/confusions.txt").read_text() == "    1 sub UNSEEN -> GREEN\n"
    Path("ref.txt").write_text("10.mp4 RED BLUE\n11.mp4 BLUE UNSEEN\n")
    assert "WER 25.00%" in tsr("score", "--ref=ref.txt", "--hyp=run/evaluation/test-dense-x1/hypotheses.ctm").out
    assert list(Path("run/tensorboard/stage1").glob("events.*"))


def test_predict(tsr):
    write_clip(Path("new.mp4"), "BLUE RED", seed=99)
    write_frames(Path("frames"), clip_frames("GREEN RED"))
    assert tsr("predict", "--model=run/model", "new.mp4").out == "BLUE RED\n"
    output = tsr("predict", "--model=run", "--factor=1", "--format=json", "new.mp4", "gone.mp4", "frames", status=1)
    first, second = map(json.loads, output.out.splitlines())
    assert "gone.mp4: no such file" in output.err
    assert (second["video"], [gloss["gloss"] for gloss in second["glosses"]]) == ("frames", ["GREEN", "RED"])
    blue, red = first["glosses"]
    assert 0 <= blue["start"] < blue["end"] <= red["start"] < red["end"] <= 24 / 25 and 0.3 < red["confidence"] <= 1
    assert "factors are: 1 (dense), 2 (tsrnet)" in tsr("predict", "--model=run", "--factor=3", "new.mp4", status=1).err

    tsr("predict", "--model=run", "--out=out.txt", "new.mp4")
    assert "exists already" in tsr("predict", "--model=run", "--out=out.txt", "frames", status=1).err
    assert Path("out.txt").read_text() == "BLUE RED\n"


def test_python_interface():
    recognizer = tsr_jax.load("run")
    assert recognizer.frame_size == 8
    assert [gloss.gloss for gloss in recognizer.predict("corpus/10.mp4")] == ["RED", "BLUE"]
    frames = clip_frames("RED GREEN BLUE", side=8)
    assert recognizer.log_probs(frames).shape == (9, 4) and recognizer.log_probs(frames[:1]).shape == (1, 4)
    np.testing.assert_allclose(np.exp(recognizer.log_probs(frames, 1)).sum(axis=1), 1, rtol=1e-5)
    skipped = frames.copy()
    skipped[1::2] = 0
    np.testing.assert_array_equal(recognizer.log_probs(skipped), recognizer.log_probs(frames))
    for wrong in (frames / 255, frames[0], clip_frames("RED", side=32)):
        with pytest.raises(tsr_jax.InputError):
            recognizer.log_probs(wrong)


def test_damaged_and_newer_models_are_refused():
    (weights,) = Path("run/model").glob("backbone-*")
    weights.write_bytes(weights.read_bytes()[:-8])
    with pytest.raises(tsr_jax.InputError, match="is damaged"):
        tsr_jax.load("run")
    edit("run/model/model.json", '"format": 3', '"format": 4')
    with pytest.raises(tsr_jax.InputError, match="format 4 is newer"):
        tsr_jax.load("run")


def test_a_moved_run_with_harmless_changes_has_nothing_to_do(tsr):
    before = read("run/results.json"), read("run/model/model.json")
    header, *rows = Path("corpus/manifest.csv").read_text().splitlines()
    Path("corpus/manifest.csv").write_text("\n".join([header, *reversed(rows)]))
    output = tsr(*job(data__workers=1))
    assert ", epoch" not in output.err and "Preparing" not in output.err
    assert tsr("evaluate", *job()).out == output.out
    assert (read("run/results.json"), read("run/model/model.json")) == before


def test_another_factor_is_added_and_a_new_base_model_redoes_them_all(tsr):
    first = read("run/model/model.json")
    results = read("run/results.json")
    assert "Stage one, epoch" not in tsr(*job(factor=3)).err
    second = read("run/model/model.json")
    assert (second["weights"], second["upsamplers"][0], second["factor"]) == (
        first["weights"],
        first["upsamplers"][0],
        3,
    )
    assert [row for row in read("run/results.json") if row["factor"] < 3] == results

    assert "Stage one: continuing after epoch 60" in tsr(*job(factor=3, stage1__epochs=80)).err
    tsr(*job("unbroken", stage1__epochs=80))
    third = read("run/model/model.json")
    unbroken = read("unbroken/model/model.json")
    # Weights are named by their content, so equal names mean bit-identical weights.
    assert first["weights"] != third["weights"] == unbroken["weights"]
    assert first["upsamplers"][0] != third["upsamplers"][0] == unbroken["upsamplers"][0]
    assert third["upsamplers"][1] != second["upsamplers"][1] and len(read("run/results.json")) == 14


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda: write_clip(Path("corpus/3.mp4"), "RED"), {}, "3.mp4: the video was replaced"),
        (lambda: edit("corpus/manifest.csv", "2.mp4,BLUE RED", "2.mp4,RED"), {}, "2.mp4: glosses 'BLUE RED' -> 'RED'"),
        (lambda: edit("corpus/manifest.csv", "2.mp4,BLUE RED,train\n", ""), {}, "2.mp4 was removed"),
        (dict, {"seed": 1}, "seed: 0 -> 1"),
        (dict, {"stage1__epochs": 20}, "60 are trained already"),
        (dict, {"stage2__loss": "l2"}, "stage2.loss: 'ctc' -> 'l2'"),
        (dict, {"model__width": 32}, "does not fit the new network"),
    ],
)
def test_changes_are_refused_and_nothing_is_touched(tsr, change, settings, message):
    before = {file: file.read_bytes() for file in Path("run").rglob("*") if file.is_file()}
    change()
    assert message in tsr(*job(**settings), status=1).err
    assert {file: file.read_bytes() for file in before} == before


def advised(output):
    return shlex.split(next(line for line in output.err.splitlines() if line.startswith("  tsr ")))[1:]


def test_the_advised_command_fine_tunes_from_the_last_checkpoint(tsr):
    shutil.rmtree("run/model")
    edit("corpus/manifest.csv", "BLUE", "VIOLET")
    tsr(*advised(tsr(*job(stage1__learning_rate=0, stage1__epochs=1, factor=1, model__keep_glosses=False), status=1)))
    old = load_start(Path("run/stage1"), {})
    new = load_model(Path("run-2"))
    assert (old.vocabulary, new.vocabulary) == (("BLUE", "GREEN", "RED"), ("GREEN", "RED", "VIOLET"))
    jax.tree.map(
        np.testing.assert_array_equal, old.variables["params"]["extractor"], new.variables["params"]["extractor"]
    )
    for head in ("head1", "head2"):
        for name in ("kernel", "bias"):
            before, after = (model.variables["params"]["temporal"][head][name] for model in (old, new))
            np.testing.assert_array_equal(after[..., :3], before[..., [0, 2, 3]])
            assert not np.isin(after[..., 3], before).any()


@pytest.mark.parametrize(
    "ablation", [{"stage2__loss": "l2"}, {"stage2__sampling": "random", "stage2__block": "ordinary"}]
)
def test_the_advised_command_for_an_ablation_reuses_stage_one(tsr, ablation):
    tsr(*advised(tsr(*job(**ablation), status=1)))
    old = read("run/model/model.json")
    new = read("run-2/model/model.json")
    assert old["weights"] == new["weights"] and old["upsamplers"] != new["upsamplers"]
    assert tsr("predict", "--model=run-2", "corpus/10.mp4").out == "RED BLUE\n"


def test_clips_that_a_model_trained_on_never_count_as_held_out(tsr):
    edit("corpus/manifest.csv", "2.mp4,BLUE RED,train", "2.mp4,BLUE RED,test")
    refusal = tsr(*job(), status=1).err
    assert "now held out" in refusal and "--config.init" not in refusal
    assert "would be too good: 2.mp4" in tsr(*job("other", init="run/stage1"), status=1).err
    assert "would be too good: 2.mp4" in tsr("evaluate", *job("other"), "--model=run", status=1).err


@pytest.mark.parametrize(("column", "cell"), [("start", "0.04"), ("crop", "0 0 16 16"), ("end", "")])
def test_a_trimmed_cropped_or_repackaged_training_clip_is_still_known(tsr, column, cell):
    repackage(Path("corpus/2.mp4"), Path("copy.mkv"))
    Path("seen.csv").write_text(f"video,glosses,split,{column}\ncopy.mkv,BLUE RED,test,{cell}\n")
    refusal = tsr("evaluate", *job("other", data__source="seen.csv"), "--model=run", status=1).err
    assert "would be too good: copy.mkv" in refusal


def test_training_clips_that_went_through_elan_are_still_known(tsr):
    Path("seen.csv").write_text("video,glosses\n" + "".join(f"corpus/{n}.mp4,RED\n" for n in range(8)))
    tsr("align", "--model=run", "--format=eaf", "--out=elan/", "seen.csv")
    refusal = tsr("evaluate", *job("other", data__source="elan"), "--model=run", status=1).err
    assert "was trained on 8 of these 8 clips" in refusal


def write_unsplit(count):
    """The corpus without its split column, and with more clips."""
    for number in range(12, count):
        write_clip(Path(f"corpus/{number}.mp4"), "RED BLUE", number)
    Path("corpus/unsplit.csv").write_text("video,glosses\n" + "".join(f"{n}.mp4,RED BLUE\n" for n in range(count)))
    return "corpus/unsplit.csv"


def test_fine_tuning_keeps_the_models_glosses_splits_and_frames(tsr, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("tsr_jax.job.prepare.prepare_store", stop)
    tune = ["--config=custom", "--config.init=run", f"--config.data.source={write_unsplit(20)}"]
    log = tsr(*tune, status=130).err
    assert "Keeping 3 of the model's 3 glosses, and adding 0. This corpus never shows 1 of them" in log
    record = read("runs/custom/run.json")
    assert record["model"]["vocabulary"] == ["BLUE", "GREEN", "RED"]
    assert (record["model"]["preprocessing"]["size"], record["model"]["preprocessing"]["margin"]) == (8, 2)
    assert [record["corpus"][f"{n}.mp4"]["split"] for n in range(12)] == ["train"] * 8 + ["dev"] * 2 + ["test"] * 2
    assert "does not fit at" in tsr(*tune, "--config.data.size=32", status=1).err


def test_quantize_calibrates_on_training_clips_alone_and_crops_them():
    listed = [Source(Path(write_unsplit(12)), crop=(0, 0, 8, 8))]
    sources = calibration_sources(load_model(Path("run")), listed, ReadOptions())
    assert [(source.path.name, source.crop) for source in sources] == [(f"{n}.mp4", (0, 0, 8, 8)) for n in range(8)]


def test_a_run_keeps_its_splits_if_the_rule_changes(tsr):
    edit("corpus/manifest.csv", "video,glosses,split", "video,glosses,note")
    assert ", epoch" not in tsr(*job()).err


def test_the_scores_say_whether_test_signers_are_in_train(tsr):
    assert "does not say whether the test signers are in train" in tsr(*job()).out
    header, *rows = Path("corpus/manifest.csv").read_text().splitlines()
    Path("corpus/manifest.csv").write_text("\n".join([f"{header},signer", *(f"{row},anna" for row in rows)]))
    assert "Signers of test who are also in train: 1 of 1." in tsr(*job()).out


def test_a_model_whose_checkpoints_are_gone_is_never_replaced(tsr):
    before = read("run/model/model.json")
    for stage in ("stage1", "stage2-x2"):
        shutil.rmtree(f"run/{stage}")
    assert ", epoch" not in tsr(*job()).err
    for change in ({"stage1__epochs": 1}, {"stage1__epochs": 80}, {"stage2__epochs": 3}, {"stage2__loss": "l2"}):
        assert "--config.init=run" in advised(tsr(*job(**change), status=1))
    assert read("run/model/model.json") == before

    assert "Stage one, epoch" not in tsr(*job(factor=3)).err
    after = read("run/model/model.json")
    assert (after["weights"], after["upsamplers"][:1], after["factor"]) == (before["weights"], before["upsamplers"], 3)


def test_a_model_is_not_replaced_by_a_checkpoint_that_is_left(tsr):
    before = read("run/model/model.json")
    shutil.rmtree(max(Path("run/stage1").iterdir(), key=lambda step: int(step.name)))
    assert ", epoch" not in tsr(*job()).err and read("run/model/model.json") == before

    edit("run/model/model.json", before["weights"], "backbone-0123456789abcdef.safetensors")
    assert "weights that this run did not train" in tsr(*job(), status=1).err


def test_methods_by_name(tsr):
    predict = ["predict", "--model=run", "--format=json", "corpus/10.mp4"]
    assert tsr(*predict, "--method=dense").out == tsr(*predict, "--factor=1").out != tsr(*predict).out
    assert "no method 'bicubic'" in tsr(*predict, "--method=bicubic", "--factor=1", status=1).err
    assert "takes no factor of 2" in tsr(*predict, "--method=dense", "--factor=2", status=1).err


def test_out_gives_the_format_and_may_be_a_folder(tsr):
    predict = ["predict", "--model=run", "corpus/10.mp4"]
    tsr(*predict, "--out=a.SRT")
    assert Path("a.SRT").read_text() == tsr(*predict, "--format=srt").out
    tsr(*predict, "corpus/10.mp4", "--format=vtt", "--out=subs/")
    assert Path("subs/10.vtt").read_text() == tsr(*predict, "--format=vtt").out
    tsr(*predict, "--out=texts/")
    assert Path("texts/10.txt").read_text() == "RED BLUE\n"
    assert "must name a folder" in tsr(*predict, "corpus/9.mp4", "--out=both.srt", status=1).err


def test_the_rate_decays_after_its_epochs(tsr):
    for name, epochs in (("early", 1), ("late", 3)):
        settings = {"stage1__decay_epochs": 1, "stage1__decay_factor": 0, "stage1__epochs": epochs, "factor": 1}
        tsr(*job(name, **settings))
    early, late, full = (load_model(Path(name)).variables["params"] for name in ("early", "late", "run"))
    jax.tree.map(np.testing.assert_array_equal, early, late)
    assert not np.array_equal(early["temporal"]["head1"]["kernel"], full["temporal"]["head1"]["kernel"])


def test_a_foreign_or_busy_folder_is_refused(tsr):
    assert "holds other files" in tsr(*job("corpus"), status=1).err
    with filelock.FileLock("run/.lock"):
        assert "another job is running" in tsr(*job(), status=1).err


def test_evaluate_takes_any_model_but_overwrites_no_other_results(tsr):
    edit("corpus/manifest.csv", "UNSEEN", "GREEN")
    assert "holds results for another corpus" in tsr("evaluate", *job(), status=1).err
    tsr("evaluate", *job("scores"), "--model=run/model")
    assert read("scores/results.json")[4]["wer"] == 0 and read("run/results.json")[4]["wer"] == 25
    edit("corpus/manifest.csv", "11.mp4,BLUE", "11.mp4,RED")
    assert "another model or corpus" in tsr("evaluate", *job("scores"), "--model=run/model", status=1).err


def test_the_best_epoch_on_dev_is_kept(tsr, monkeypatch):
    scores = iter([50, 20, 20, 30, 40, 60])
    monkeypatch.setattr("tsr_jax.job.stages.word_errors", lambda _: {"wer": next(scores)})
    assert "keeping epoch 3 of 6" in tsr(*job("long", stage1__epochs=6, stage1__save_every=1, factor=1)).err
    scores = iter([0])
    tsr(*job("short", stage1__epochs=3, factor=1))
    assert read("long/model/model.json")["weights"] == read("short/model/model.json")["weights"]


def test_without_dev_the_last_epoch_is_kept_and_short_clips_are_counted(tsr):
    edit("corpus/manifest.csv", ",dev", ",test")
    edit("corpus/manifest.csv", "2.mp4,BLUE RED", "2.mp4," + "RED " * 5)
    edit("corpus/manifest.csv", "10.mp4,RED BLUE", "10.mp4," + "RED " * 30)
    output = tsr(*job("other", stage1__epochs=2, stage1__save_every=1, factor=1, data__dev_share=0))
    assert "keeping epoch 2 of 2, the last" in output.err and "1 too short for a CTC path: 2.mp4" in output.err
    assert [(row["split"], row["words"]) for row in read("other/results.json")] == [("test", 36)]


def test_a_loss_that_is_not_finite_stops_the_run_before_any_save(tsr):
    output = tsr(*job("other", stage1__learning_rate=1e30, stage1__save_every=1), status=1)
    assert "is not finite on the clips" in output.err and output.err.count(".mp4") == 4
    assert not list(Path("other/stage1").iterdir())


def test_an_interrupted_run_ends_as_an_unbroken_one(tsr, monkeypatch):
    add = loop._Tally.add

    def interrupt(tally, step, metrics):
        if step == 51:
            raise KeyboardInterrupt
        add(tally, step, metrics)

    with monkeypatch.context() as patch:
        patch.setattr(loop._Tally, "add", interrupt)
        tsr(*job("other"), status=130)
    assert "continuing after epoch 20" in tsr(*job("other")).err
    assert read("other/model/model.json") == read("run/model/model.json")


class Gained(Upsampler):
    """Repeats the kept frames, with a learned gain for each channel."""

    @nn.compact
    def __call__(self, sparse, train):
        gain = self.param("gain", nn.initializers.ones, sparse.features.shape[-1:])
        return gain * Nearest(self.factor)(sparse, train)


def test_a_method_is_one_entry_and_one_class(tsr, monkeypatch):
    before = read("run/model/model.json")["upsamplers"]
    with monkeypatch.context() as patch:
        patch.setitem(METHODS, "gained", MethodKind(EvenPicker, Gained, is_learned=True))
        assert "Stage two (gained at factor 2), epoch 2/2" in tsr(*job(stage2__method="gained")).err
        model = load_model(Path("run"))
        assert model.own == ("gained", 2) and (model.upsamplers["gained", 2].variables["params"]["gain"] != 1).any()
        # TSRNet at the same factor keeps its own weights and checkpoints.
        assert read("run/model/model.json")["upsamplers"][1:] == before
        assert {folder.name for folder in Path("run").glob("stage2*")} == {"stage2-x2", "stage2-gained-x2"}
        table = tsr("evaluate", *job()).out
        assert re.search(r"dev +gained +2 +0.00", table) and re.search(r"test +gained +2 +25.00", table)
        assert tsr("predict", "--model=run", "corpus/10.mp4").out == "RED BLUE\n"
    assert "has no method 'gained'. Upgrade" in tsr("predict", "--model=run", "corpus/10.mp4", status=1).err


def test_guided_resumes_exactly(tsr):
    def train(workdir, epochs):
        tsr(*job(workdir, init="run", stage1__epochs=0, stage2__method="guided", stage2__epochs=epochs))
        return read(f"{workdir}/model/model.json")["upsamplers"]

    assert train("in-two", 1) != train("in-two", 3) == train("in-one", 3)


def test_a_record_that_another_job_wrote_meanwhile_is_not_overwritten(tsr, monkeypatch):
    check_corpus = inputs.check_corpus

    def check_slowly(*arguments):
        edit("run/run.json", '"format": 2', '"format": 2, "other": "job"')
        return check_corpus(*arguments)

    monkeypatch.setattr(inputs, "check_corpus", check_slowly)
    assert "another job has just run" in tsr(*job(), status=1).err
    assert read("run/run.json")["other"] == "job"


def test_a_flag_file_is_the_same_job(tsr):
    Path("job.flags").write_text("\n".join(job()))
    assert tsr("evaluate", "--flagfile=job.flags").out == tsr("evaluate", *job()).out
    assert "seed: 0 -> 1" in tsr("--flagfile", "job.flags", "--config.seed=1", status=1).err
