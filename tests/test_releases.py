"""The readers of official releases, on invented frames."""

import csv
import shutil
from collections import Counter

import numpy as np
import pytest

from tests.corpora import TINY, clip_frames, flags, write_clip, write_frames
from tsr_jax.corpora.options import ReadOptions
from tsr_jax.corpora.readers import read_corpus
from tsr_jax.errors import InputError
from tsr_jax.saved.torch_import import read_vocabulary
from tsr_jax.video.frame_folder import list_frames

FRAMES = "features/fullFrame-210x260px"


def read_release(reader, source):
    return read_corpus(source, ReadOptions(reader))


def sizes(corpus):
    return [len(corpus.indices(split)) for split in ("train", "dev", "test")]


def lay_out(root, tables):
    """A PHOENIX release with these annotation files and no clip folders yet."""
    (root / "annotations/manual").mkdir(parents=True)
    for name, text in tables.items():
        (root / "annotations/manual" / name).write_text(text, encoding="utf-8")
    for split in ("train", "dev", "test"):
        (root / FRAMES / split).mkdir(parents=True)
    return root


def real_tables(folder):
    return {file.name: file.read_text(encoding="utf-8") for file in folder.glob("*.corpus.csv")}


@pytest.mark.parametrize(
    ("reader", "clips", "glosses", "frame_name"),
    [
        ("phoenix2014", [5672, 540, 629], 1231, lambda clip, n: f"{clip}/1/{clip[:9]}.avi_pid0_fn{n:06}-0.png"),
        ("phoenix2014t", [7096, 519, 642], 1085, lambda clip, n: f"{clip}/images{n + 1:04}.png"),
    ],
)
def test_real_phoenix_annotations(shared, tmp_path, reader, clips, glosses, frame_name):
    root = lay_out(tmp_path / "release" / "inner", real_tables(shared / reader))
    corpus = read_release(reader, tmp_path)
    assert (sizes(corpus), len(corpus.vocabulary()), corpus.protocol, corpus.faults) == (clips, glosses, reader, [])

    counts = list(csv.DictReader((shared / reader / "frames.tsv").read_text().splitlines(), delimiter="\t"))
    by_id = {clip.id: clip for clip in corpus.clips}
    assert {row["id"]: row["split"] for row in counts} == {clip.id: clip.split for clip in corpus.clips}
    for row in counts[::500]:
        files = [root / FRAMES / row["split"] / frame_name(row["id"], n) for n in range(int(row["frames"]))]
        files[0].parent.mkdir(parents=True)
        for file in files:
            file.touch()
        assert list_frames(by_id[row["id"]].source) == list(map(str, files))


def test_the_releases_vocabulary_comes_from_a_corpus_folder(shared, tmp_path):
    rows = (shared / "phoenix2014/gloss_dict.tsv").read_text().splitlines()[1:]
    root = lay_out(tmp_path / "release", real_tables(shared / "phoenix2014"))
    assert read_vocabulary(root, ReadOptions()) == tuple(row.split("\t")[0] for row in rows)


def test_si5_is_found_beside_the_multisigner_folder(shared, tmp_path):
    tables = real_tables(shared / "phoenix2014")
    multisigner = lay_out(tmp_path / "phoenix-2014-multisigner", tables)
    si5 = {}
    for name, text in tables.items():
        header, *rows = text.splitlines(keepends=True)
        si5[name.replace(".", ".SI5.", 1)] = header + "".join(
            r for r in rows if ("|Signer05|" in r) != ("train" in name)
        )
    lay_out(tmp_path / "phoenix-2014-signerindependent-SI5", si5)
    for source in (tmp_path, multisigner):
        assert sizes(read_release("phoenix2014_si5", source)) == [4376, 111, 180]
    assert sizes(read_release("phoenix2014", tmp_path)) == [5672, 540, 629]


@pytest.fixture
def phoenix(tmp_path):
    labels = {"train": ["loc-RED  GREEN ", "GREEN BLUE", "BLUE loc-RED"], "dev": ["RED BLUE"], "test": ["RED UNSEEN"]}
    tables = {
        f"{split}.corpus.csv": "id|folder|signer|annotation\n"
        + "".join(f"{split}{n}|{split}{n}/1/*.png|Signer01|{label}\n" for n, label in enumerate(labels))
        for split, labels in labels.items()
    }
    root = lay_out(tmp_path / "release" / "phoenix-2014-multisigner", tables)
    for split, sentences in labels.items():
        for n, sentence in enumerate(sentences):
            write_frames(root / FRAMES / split / f"{split}{n}/1", clip_frames(sentence, n), "x.avi_pid0_fn{:06}-0.png")
    return root


@pytest.fixture
def csl(tmp_path):
    root = tmp_path / "release" / "csl"
    for number, sentence in enumerate(["RED GREEN BLUE", "BLUE RED GREEN"]):
        for name in ("P01_s1_00_0_color.avi", "P40_s1_00_1._color.avi", "P41_s1_00_0_color(1).avi"):
            write_clip(root / "color" / f"{number:06}" / name, sentence, len(name))
    (root / "corpus.txt").write_text("000000 红绿蓝\ufeff\r\n000001 蓝红绿\r\n", encoding="utf-8")
    return root


@pytest.mark.parametrize("place", ["../..", "..", ".", "annotations", "annotations/manual"])
def test_the_source_may_be_a_level_or_two_off(phoenix, place):
    assert sizes(read_release("phoenix2014", (phoenix / place).resolve())) == [3, 1, 1]


def test_a_wrong_folder_is_told_the_layout_and_what_was_found(phoenix):
    with pytest.raises(InputError, match=r"(?s)PHOENIX-2014-T.train.corpus.csv.*Found: annotations/, features/"):
        read_release("phoenix2014t", phoenix)
    shutil.rmtree(phoenix / "features")
    with pytest.raises(InputError, match=f"has no {FRAMES}/train"):
        read_release("phoenix2014", phoenix)


def test_csl_is_split_by_signer_and_labelled_by_character(csl):
    corpus = read_release("csl", csl.parent)
    assert Counter((clip.split, clip.signer) for clip in corpus.clips) == {
        ("train", "P01"): 2,
        ("train", "P40"): 2,
        ("test", "P41"): 2,
    }
    assert {clip.glosses for clip in corpus.clips} == {("红", "绿", "蓝"), ("蓝", "红", "绿")}


def test_csl_daily(tmp_path):
    names = ["S000000_P0000_T00", "S000001_P0001_T00", "S000007_P0003_T00"]
    (tmp_path / "sentence_label").mkdir()
    split = f"name|split\n{names[0]}|train\n{names[1]}|test\nS000005_P0004_T00|train\n"
    (tmp_path / "sentence_label/split_1.txt").write_text(split)
    rows = [f"{n}|{name}|3|好 好 天|好 天|好天|a n\n" for n, name in enumerate(names)]
    (tmp_path / "sentence_label/video_map.txt").write_text("any header\n" + "".join(rows), encoding="utf-8")
    for count, name in zip((3, 2, 3), names, strict=True):
        write_frames(tmp_path / "other/frames_512x512" / name, np.zeros((count, 8, 8, 3), np.uint8), "{:06}.jpg")

    corpus = read_release("csl_daily", tmp_path)
    assert [(clip.id, clip.split, clip.signer) for clip in corpus.clips] == [
        (names[0], "train", "P0000"),
        (names[1], "test", "P0001"),
        (names[2], "train", "P0003"),
    ]
    assert corpus.clips[0].glosses == ("好", "好", "天") and len(list_frames(corpus.clips[0].source)) == 3
    with pytest.raises(InputError, match="holds 2 frames, but the annotations give 3"):
        list_frames(corpus.clips[1].source)


@pytest.mark.parametrize(
    ("name", "protocol", "factor", "words"), [("phoenix", "phoenix2014", 3, 2), ("csl", "plain", 11, 6)]
)
def test_the_papers_configs_run_with_a_narrow_mstnet(request, tsr, tmp_path, name, protocol, factor, words):
    root = request.getfixturevalue(name)
    before = sorted(root.parent.rglob("*"))
    settings = TINY | {"factor": factor, "data.margin": 2, "model.extractor": "small", "data.source": root.parent}
    output = tsr(f"--config={name}", f"--workdir={tmp_path}/run", *flags(settings | {"data.dir": tmp_path / "data"}))
    assert f"under the {protocol} protocol" in output.out
    last_row = [line for line in output.out.splitlines() if line.startswith("test ")][-1]
    assert last_row.split()[:3] == ["test", "tsrnet", str(factor)] and last_row.endswith(f"of {words}")
    assert sorted(root.parent.rglob("*")) == before


def test_nothing_is_written_into_a_release(tsr, phoenix, monkeypatch):
    monkeypatch.chdir(phoenix)
    for command in ([], ["prepare"]):
        assert "inside the corpus" in tsr(*command, "--config=phoenix", "--config.data.source=.", status=1).err
    assert not (phoenix / "runs").exists()


def test_without_a_source_phoenix_points_to_the_download_and_the_demo(tsr, tmp_path):
    message = tsr("--config=phoenix", f"--workdir={tmp_path}/run", status=1).err
    assert "rwth-aachen.de" in message and "--config=demo" in message
    assert not (tmp_path / "run").exists()
