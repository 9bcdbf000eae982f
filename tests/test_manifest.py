import random
from dataclasses import replace
from pathlib import Path

import pytest

from tests.corpora import write_clip
from tsr_jax import InputError
from tsr_jax.data.clips import Clip, Source
from tsr_jax.data.manifest import read_manifest
from tsr_jax.data.splits import assign_splits

CLEAN = "video,glosses,split\nclips/a.mp4,NULL NA 1.0,train\nclips/b c.mp4,CAFÉ 你好,dev\n"


def read(tmp_path, content):
    (tmp_path / "m.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_manifest(tmp_path / "m.csv", 25)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t").replace("/", "\\"),
        "My corpus, 2026\n\n" + CLEAN.replace("\n", ",,\n,,\n\n"),
        CLEAN.replace("video,glosses,split", '"Video", GLOSSES ,Split').replace("dev", "Validation"),
        CLEAN.replace("É", "E\u0301").replace("NULL NA", " NULL  NA").replace("dev", "val"),
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    corpus = read(tmp_path, text)
    assert not corpus.faults
    assert [(clip.id, clip.glosses, clip.split, clip.source.path) for clip in corpus.clips] == [
        ("clips/a.mp4", ("NULL", "NA", "1.0"), "train", tmp_path / "clips/a.mp4"),
        ("clips/b%20c.mp4", ("CAFÉ", "你好"), "dev", tmp_path / "clips/b c.mp4"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("file,label\na,b\n", "no header with the columns video and glosses"),
        ("video,glosses\n", "lists no clips"),
        ("video,glosses,Glosses\na,b,c\n", "glosses appears twice"),
        ('video,glosses\na,A\nb,"B\nc,C\n', "row 3: a quote"),
        ("video,glosses\na,CAFÉ\n".encode("cp1252"), "line 2: not UTF-8"),
    ],
)
def test_unreadable_manifests(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_all_faults_come_together_before_any_work(tsr, tmp_path):
    write_clip(tmp_path / "a.mp4", "RED")
    write_clip(tmp_path / "b.mp4", "BLUE")
    write_clip(tmp_path / "c.mp4", "GREEN")
    (tmp_path / "copy.mp4").write_bytes((tmp_path / "a.mp4").read_bytes())
    (tmp_path / "text.mp4").write_text("not a video")
    rows = ["a.mp4,A,train", "gone.mp4,A,train", "text.mp4,A,train", "b.mp4,,train", "./a.mp4,A,train"]
    rows += ["copy.mp4,A,test", "c.mp4,A,B,train"]
    (tmp_path / "m.csv").write_text("\n".join(["video,glosses,split", *rows]))
    output = tsr(
        "prepare",
        "--config=custom",
        f"--config.data.source={tmp_path}/m.csv",
        f"--config.data.dir={tmp_path}/d",
        status=1,
    )
    causes = {3: "no such file", 4: "cannot be decoded", 5: "glosses cell is empty", 6: "is a duplicate"}
    for row, cause in (causes | {7: "is in both train and test", 8: "more cells than the header"}).items():
        assert any(f"m.csv, row {row}: " in line and cause in line for line in output.err.splitlines()), cause
    assert not list((tmp_path / "d").glob("store*"))


def clips(count, signers=0, recordings=0):
    return [
        Clip(
            f"{n}.mp4",
            "",
            ("A",),
            Source(Path()),
            "",
            f"s{n % signers}" if signers else "",
            f"r{n % recordings}" if recordings else "",
        )
        for n in range(count)
    ]


def splits_of(assigned, key):
    found = {}
    for clip in assigned:
        found.setdefault(getattr(clip, key), set()).add(clip.split)
    return found


def test_splitting_ignores_row_order_and_keeps_its_shares():
    listed = clips(100)
    assigned = splits_of(assign_splits(listed, 0.1, 0.2), "id")
    random.Random(0).shuffle(listed)
    assert splits_of(assign_splits(listed, 0.1, 0.2), "id") == assigned
    assert [list(assigned.values()).count({split}) for split in ("train", "dev", "test")] == [70, 10, 20]


@pytest.mark.parametrize(
    ("signers", "recordings", "whole"), [(8, 0, ["signer"]), (3, 20, ["recording"]), (12, 18, ["signer", "recording"])]
)
def test_signers_and_recordings_stay_together(signers, recordings, whole):
    assigned = assign_splits(clips(72, signers, recordings), 0.1, 0.1)
    assert {clip.split for clip in assigned} == {"train", "dev", "test"}
    for key in whole:
        assert all(len(splits) == 1 for splits in splits_of(assigned, key).values())


def test_a_missing_dev_split_comes_from_train_alone():
    listed = [replace(clip, split="test" if n < 10 else "train") for n, clip in enumerate(clips(40))]
    assigned = assign_splits(listed, 0.1, 0.1)
    assert assigned[:10] == listed[:10]
    assert sorted(clip.split for clip in assigned[10:]) == ["dev"] * 3 + ["train"] * 27
    assert assign_splits(listed, 0, 0.1) == listed


def test_too_few_clips_to_split():
    with pytest.raises(InputError, match="too few to hold out test and dev"):
        assign_splits(clips(2), 0.1, 0.1)
