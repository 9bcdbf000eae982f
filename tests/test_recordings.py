"""Users' own videos from end to end: long recordings, crops, stretches, `align`, output files and `quantize`."""

import json
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pytest

import tsr_jax
from tests.corpora import SENTENCES, TINY, clip_frames, flags, write_clip, write_corpus
from tsr_jax.corpora.options import ReadOptions
from tsr_jax.main import main
from tsr_jax.saved.torch_import import read_vocabulary
from tsr_jax.video import pictures, reframing
from tsr_jax.video.encoding import encode_video

SETTINGS = TINY | {"stage1.epochs": 300, "stage1.save_every": 300, "stage1.decay_epochs": 250, "stage1.join": 4}
SETTINGS |= {"stage1.learning_rate": 0.01, "stage2.initial_detail": 0}
COLOURS = "RED GREEN BLUE RED BLUE GREEN " * 5


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    write_corpus(folder / "corpus")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(["--config=demo", "--workdir=run", "--config.data.source=corpus", *flags(SETTINGS)]) == 0
    return folder


@pytest.fixture(autouse=True)
def copy_of_trained(trained, tmp_path, monkeypatch):
    shutil.copytree(trained, tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")


def timed(output):
    return [json.loads(line)["glosses"] for line in output.out.splitlines()]


def test_a_long_recording_is_read_whole_and_in_time(tsr):
    write_clip(Path("long.mp4"), COLOURS)
    (glosses,) = timed(tsr("predict", "--model=run", "--format=json", "long.mp4"))
    assert [gloss["gloss"] for gloss in glosses] == COLOURS.split()
    middles = [(gloss["start"] + gloss["end"]) / 2 for gloss in glosses]
    np.testing.assert_allclose(middles, 0.48 * np.arange(30) + 0.24, atol=0.35)


def test_nothing_is_invented_while_the_signer_rests(tsr):
    first = clip_frames("RED GREEN")
    second = clip_frames("BLUE RED")
    Path("rests.mp4").write_bytes(encode_video([*first, *[first[-1]] * 250, *second], 25))
    Path("still.mp4").write_bytes(encode_video([first[0]] * 100, 25))
    Path("blank.mp4").write_bytes(encode_video(np.full((37, 16, 16, 3), 128, np.uint8), 25))
    output = tsr("predict", "--model=run", "--format=json", "rests.mp4", "still.mp4", "blank.mp4")
    glosses, still, blank = timed(output)
    assert "blank.mp4: skipped 1.5 s" in output.err
    assert re.search(r"rests.mp4: skipped 10.\d s in which nothing moves: 0.\d to 10.\d s", output.err)
    assert still == blank == [] and not [gloss for gloss in glosses if gloss["end"] > 1.3 and gloss["start"] < 10.6]
    assert [gloss["gloss"] for gloss in glosses[:2] + glosses[-2:]] == ["RED", "GREEN", "BLUE", "RED"]


def test_a_model_of_single_sentences_refuses_long_signing_but_reads_sentences_between_rests(tsr):
    description = Path("run/model/model.json")
    assert json.loads(description.read_text())["join"] == 4
    description.write_text(json.dumps(json.loads(description.read_text()) | {"join": 1}))
    write_clip(Path("long.mp4"), COLOURS)
    first = clip_frames("RED GREEN")
    second = clip_frames("BLUE RED")
    Path("rests.mp4").write_bytes(encode_video([*first, *[first[-1]] * 250, *second], 25))
    output = tsr("predict", "--model=run", "long.mp4", "rests.mp4", "corpus/0.mp4", status=1)
    assert re.search("long.mp4: from 0.0 s.*cut the video into sentences.*stage1.join=2", output.err)
    between_rests, alone = output.out.splitlines()
    assert between_rests.startswith("rests.mp4\tRED GREEN") and between_rests.endswith("BLUE RED")
    assert alone == "corpus/0.mp4\tRED GREEN"


@pytest.mark.parametrize("join", [4, 1])
def test_evaluate_scores_what_predict_gives(tsr, monkeypatch, join):
    # With a lossless store, the two see the very same frames.
    monkeypatch.setattr("tsr_jax.data.store._jpeg", lambda square: cv2.imencode(".png", square[..., ::-1])[1].tobytes())
    description = Path("run/model/model.json")
    description.write_text(json.dumps(json.loads(description.read_text()) | {"join": join}))
    first = clip_frames("RED GREEN", seed=50)
    write_clip(Path("long.mp4"), COLOURS)
    Path("rests.mp4").write_bytes(encode_video([*first, *[first[-1]] * 250, *clip_frames("BLUE RED")], 25))
    Path("still.mp4").write_bytes(encode_video([first[0]] * 30, 25))
    labels = {"long.mp4": COLOURS, "rests.mp4": "RED GREEN BLUE RED", "still.mp4": "RED", "corpus/10.mp4": "RED BLUE"}
    Path("m.csv").write_text(
        "video,glosses,split\n" + "".join(f"{clip},{text},test\n" for clip, text in labels.items())
    )
    table = tsr("evaluate", "--config=demo", "--config.data.source=m.csv", "--model=run", "--workdir=scores").out
    assert ("single sentences: long.mp4." in table) == (join == 1)

    wers = {row["method"]: row["wer"] for row in json.loads(Path("scores/results.json").read_text())}
    for method, factor in (("dense", 1), ("tsrnet", 2)):
        predict = ["predict", "--model=run", "--format=ctm", f"--factor={factor}", *labels]
        predicted = tsr(*predict, status=1 if join == 1 else 0).out
        evaluated = Path(f"scores/evaluation/test-{method}-x{factor}/hypotheses.ctm").read_text()
        assert sorted(evaluated.splitlines()) == sorted(predicted.splitlines()) and "still.mp4" not in evaluated
        Path("predicted.ctm").write_text(predicted)
        assert (
            json.loads(tsr("score", "--ref=m.csv", "--hyp=predicted.ctm", "--format=json").out)["wer"] == wers[method]
        )


def test_an_official_release_is_read_whole_and_serves_every_command(tsr):
    Path("csl/color/000000").mkdir(parents=True)
    Path("csl/corpus.txt").write_text("000000 R\n")
    still = Path("csl/color/000000/P41_s1_00_0_color.avi")
    still.write_bytes(encode_video([clip_frames("RED")[0]] * 24, 25))
    description = Path("run/model/model.json")
    description.write_text(description.read_text().replace('"RED"', '"R"'))
    assert tsr("predict", "--model=run", still).out == "\n"
    tsr("evaluate", "--config=csl", "--config.data.source=csl", "--model=run", "--workdir=scores")
    hypotheses = "scores/evaluation/test-dense-x1/hypotheses.ctm"
    assert Path(hypotheses).read_text().split()[4] == "R"
    assert "0 deletions" in tsr("score", "--ref=csl", "--reader=csl", f"--hyp={hypotheses}").out
    assert tsr("align", "--model=run", "--reader=csl", "--format=text", "csl").out == "R\n"
    assert "no reader 'cls'" in tsr("align", "--model=run", "--reader=cls", "csl", status=1).err


def test_every_command_takes_an_elan_corpus(tsr):
    tsr("align", "--model=run", "--format=eaf", "--out=elan/", "corpus")
    for file in Path("elan").iterdir():
        file.write_text(file.read_text().replace('"glosses"', '"RH"'))
    assert "no tier matches 'glosses'" in tsr("align", "--model=run", "elan", status=1).err
    lines = tsr("align", "--model=run", "--format=text", "--gloss-tiers=RH", "elan").out.splitlines()
    assert sorted(line.split("\t")[1] for line in lines) == sorted(SENTENCES * 2)
    assert "On the 8 clips" in tsr("quantize", "--model=run", "--out=int8", "--gloss-tiers=RH", "elan").out
    Path("hyp.txt").write_text("0.eaf:0\tRED GREEN\n")
    assert "22 deletions" in tsr("score", "--ref=elan", "--gloss-tiers=RH", "--hyp=hyp.txt").out
    for corpus in ("elan", "corpus", "corpus/manifest.csv"):
        assert read_vocabulary(Path(corpus), ReadOptions(gloss_tiers="RH")) == ("BLUE", "GREEN", "RED")


def test_a_crop_picks_the_signer_out_of_a_corner(tsr):
    frames = clip_frames("BLUE GREEN", side=48)
    frames[:, 32:, 16:32] = clip_frames("GREEN RED")
    Path("news.mp4").write_bytes(encode_video(frames, 25))
    assert tsr("predict", "--model=run", "--crop=16,32,16,16", "news.mp4").out == "GREEN RED\n"
    assert [gloss.gloss for gloss in tsr_jax.load("run").predict("news.mp4")] == ["BLUE", "GREEN"]
    assert "past the 48x48 picture" in tsr("predict", "--model=run", "--crop=40,0,16,16", "news.mp4", status=1).err
    assert "is not a crop" in tsr("predict", "--model=run", "--crop=16x16", "news.mp4", status=2).err
    assert "is a URL" in tsr("predict", "--model=run", "http://127.0.0.1:9/a.mp4", status=1).err


def write_stretches():
    """One video of six sentences, listed out of order."""
    write_clip(Path("all.mp4"), " ".join(SENTENCES))
    rows = [f"all.mp4;{SENTENCES[n]};{0.96 * n:.2f};0:{0.96 * (n + 1):05.2f};train" for n in (3, 0, 5, 1, 4, 2)]
    Path("parts.csv").write_text("\n".join(["video;glosses;start;end;split", *rows]).replace(".9", ",9"))


def test_stretches_are_cut_from_one_pass_over_their_video(tsr, monkeypatch):
    write_stretches()
    with Path("parts.csv").open("a") as manifest:
        manifest.write("\ncorpus/0.mp4;RED ODD ODD;0.2;0.32;test")
    read = pictures._video_frames
    passes = []

    def counted(source):
        for frame in read(source):
            passes.append(source.path.name)
            yield frame

    monkeypatch.setattr(pictures, "_video_frames", counted)
    # Before that pass, the framing is measured on a few stretches, which must be the first: 24 frames each.
    monkeypatch.setattr(reframing, "REACH_CLIPS", 2)
    summary = tsr("prepare", "--config=demo", "--config.data.source=parts.csv", "--config.data.dev_share=0").out
    assert 144 <= passes.count("all.mp4") - 2 * 24 <= 144 + 6
    assert "train        6    0.00       12" in summary and "Vocabulary of train: 3" in summary
    assert "test that train lacks: 1 (ODD)" in summary and "their glosses: 1 (corpus/0.mp4@0.200-0.320)" in summary

    Path("parts.csv").write_text(Path("parts.csv").read_text().replace("train", "test").rpartition("\n")[0])
    table = tsr(
        "evaluate", "--config=demo", "--config.data.source=parts.csv", "--config.data.dev_share=0", "--model=run"
    )
    assert "0/0/0 of 12" in table.out.splitlines()[1]


def test_faulty_stretches_are_named(tsr):
    write_stretches()
    rows = ["0,2,,train", "1,3,,test", "soon,2,,train", "2,1,,train", "5,9,,train", "7,,,train", '0,1,"9,9,9,9",train']
    Path("m.csv").write_text("\n".join(["video,glosses,start,end,crop,split", *(f"all.mp4,A,{row}" for row in rows)]))
    error = tsr("prepare", "--config=demo", "--config.data.source=m.csv", status=1).err
    causes = ["overlaps", "is not a time", "not after the start", "ends at 9 s", "starts at 7 s", "reaches past"]
    for row, cause in enumerate(causes, start=3):
        assert any(f"row {row}: " in line and cause in line for line in error.splitlines()), cause


def test_align_times_known_glosses_and_its_elan_file_trains(tsr):
    write_stretches()
    for row, glosses in zip((3, 0, 5, 1, 4, 2), timed(tsr("align", "--model=run", "parts.csv")), strict=True):
        assert [gloss["gloss"] for gloss in glosses] == SENTENCES[row].split()
        assert 0.96 * row - 1e-6 <= glosses[0]["start"] < glosses[1]["end"] <= 0.96 * (row + 1) + 1e-6
    (forced,) = timed(tsr("align", "--model=run", "corpus/0.mp4", "--glosses=RED BLUE"))
    assert forced[0]["confidence"] > 0.5 > forced[1]["confidence"]
    assert "does not know PINK" in tsr("align", "--model=run", "all.mp4", "--glosses=RED PINK", status=1).err
    assert "hold 1 to 6 glosses" in tsr("align", "--model=run", "corpus/0.mp4", "--glosses=" + COLOURS, status=1).err

    tsr("align", "--model=run", "--format=eaf", "--out=elan", "corpus/manifest.csv")
    tsr("align", "--model=run", "--format=eaf", "--out=elan", "parts.csv")
    output = tsr("--config=demo", "--workdir=again", "--config.data.source=elan", *flags(TINY | {"factor": 1}))
    assert "3 glosses in train" in output.err and len(json.loads(Path("again/run.json").read_text())["corpus"]) == 18


def test_output_files_are_never_overwritten(tsr):
    predict = ["predict", "--model=run", "--format=eaf", "corpus/0.mp4"]
    assert "must name a folder" in tsr(*predict, "corpus/1.mp4", status=1).err
    assert "1 of 3 inputs" in tsr(*predict, "gone.mp4", "corpus/1.mp4", "--out=out", status=1).err
    assert sorted(file.name for file in Path("out").iterdir()) == ["0.eaf", "1.eaf"]
    Path("out/0.eaf").write_text("someone's annotations")
    for out in ("out", "out/0.eaf"):
        assert "exists already" in tsr(*predict, f"--out={out}", status=1).err
    assert Path("out/0.eaf").read_text() == "someone's annotations"
    assert "the same name" in tsr(*predict, "other/0.mov", "--out=new", status=1).err


def test_a_quantized_model_is_a_model_like_any_other(tsr):
    assert "Glosses changed: 0 of 16" in tsr("quantize", "--model=run", "--out=int8", "corpus").out
    assert tsr("predict", "--model=int8", "corpus/10.mp4").out == "RED BLUE\n"
    scores = tsr("evaluate", "--config=demo", "--config.data.source=corpus", "--model=int8").out
    assert scores.count("0/0/0 of 4") == 8
    assert "quantized already" in tsr("quantize", "--model=int8", "--out=twice", "corpus", status=1).err
    assert "is not empty" in tsr("quantize", "--model=run", "--out=int8", "corpus", status=1).err
    assert "no such file" in tsr("quantize", "--model=run", "--out=new", "gone.mp4", status=1).err
    assert "Train from the float model" in tsr("--config=demo", "--config.init=int8", status=1).err


@pytest.fixture
def served():
    pytest.importorskip("gradio", reason="needs the serve extra")
    model = Path("run/model/model.json")
    model.write_text(model.read_text().replace('"RED"', '"<i>RED</i>"'))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "tsr_jax.main", "serve", "--model=run", f"--port={port}", "--max-megabytes=1"]
    server = subprocess.Popen(command)
    try:
        while socket.socket().connect_ex(("127.0.0.1", port)):
            assert server.poll() is None
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_from_upload_to_glosses(served):
    from playwright.sync_api import expect, sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        outside = []
        page.route(
            lambda url: not url.startswith(served), lambda route: (outside.append(route.request.url), route.abort())
        )
        page.goto(served)
        page.locator("#clip input[type=file]").set_input_files("corpus/10.mp4")
        expect(page.locator("#timeline button")).to_have_text(["<i>RED</i>", "BLUE"], timeout=40_000)
        assert page.get_by_label("Time taken").input_value().endswith("for 1.0 s of video, at factor 2")
        page.get_by_label("1", exact=True).check()
        page.wait_for_function("[...document.querySelectorAll('textarea')].some(box => box.value.endsWith('factor 1'))")
        page.locator("#timeline button").last.click()
        assert page.evaluate("document.querySelector('#clip video[src]').currentTime") > 0.2
        with page.expect_download() as download:
            page.locator("a[download='10.vtt']").click()
        assert "&lt;i&gt;RED&lt;/i&gt; BLUE" in download.value.path().read_text()

        config = page.request.get(f"{served}/config").json()
        (clip,) = (part["props"] for part in config["components"] if part["type"] == "video")
        assert not clip["webcam_options"]["mirror"] and not config["analytics_enabled"]
        large = {"files": {"name": "large.mp4", "mimeType": "video/mp4", "buffer": bytes(2**21)}}
        assert page.request.post(f"{served}/gradio_api/upload", multipart=large).status == 413
        assert outside == []
