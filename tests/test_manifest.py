import pytest

from tests.corpora import flags, repackage, write_clip
from tsr_jax.corpora.manifest import Layout, read_manifest
from tsr_jax.errors import InputError

CLEAN = "video,glosses,split\nclips/a.mp4,NULL NA 1.0,train\nclips/b c.mp4,CAFÉ 你好,dev\n"


def read(tmp_path, content, **layout):
    (tmp_path / "m.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_manifest(tmp_path / "m.csv", 25, Layout(**layout))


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
        CLEAN.replace("video,glosses,split", "File name,Gloss,Subset"),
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
        ("file,path,gloss\na,b,A\n", "either of file and path may be the video"),
        ("video,glosses,start_frame\na,A,3\n", "start_frame may give each clip's start"),
        ("video,glosses,start,duration\na,A,3,1\n", "duration may give each clip's end"),
        ("video,glosses\na,CAT/EAT\nb,THANK YOU/GO/NOW\n", "row 2: the glosses seem to be separated by '/'"),
        ("video;glosses\na;CAT, EAT\n", "gloss_separator=','"),
        ("video,glosses\n", "lists no clips"),
        ("video,glosses,Glosses\na,b,c\n", "glosses appears twice"),
        ('video,glosses\na,A\nb,"B\nc,C\n', "row 3: a quote"),
        ("video,glosses\na,CAFÉ\n".encode("cp1252"), "line 2: not UTF-8"),
        (b"video,glosses\na,GO\nb,STOP\0\n", "line 3: holds a NUL"),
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


@pytest.mark.parametrize(
    ("columns", "cells"),
    [("start_time,end_time", "1.5,3"), ("Begin Time,End (s)", "0:01.5,3"), ("start_ms,end_ms", "1500,3000")],
)
def test_other_spellings_of_times(tmp_path, columns, cells):
    (clip,) = read(tmp_path, f"video,glosses,{columns}\na.mp4,A,{cells}\n").clips
    assert (clip.source.start, clip.source.end) == (1.5, 3)


def test_a_published_table_works_unedited(tsr, tmp_path):
    write_clip(tmp_path / "video/A/train-1.mp4", "RED")
    (tmp_path / "m.csv").write_text("Number,Translator,Gloss,Start frame,Note\ntrain-1,A,我/THANK YOU/。,0,x\n")
    layout = {"columns": "video=video/{Translator}/{Number}.mp4, signer=translator, start=", "gloss_separator": "/"}
    (clip,) = read_manifest(tmp_path / "m.csv", 25, Layout(**layout)).clips
    assert (clip.id, clip.glosses, clip.signer) == ("video/A/train-1.mp4", ("我", "THANK YOU", "。"), "A")
    settings = layout | {"source": tmp_path / "m.csv", "dir": tmp_path / "d", "dev_share": 0, "test_share": 0}
    log = tsr("prepare", "--config=demo", *(f"--config.data.{name}={value}" for name, value in settings.items())).err
    assert "ignoring the columns Start frame, Note" in log and "3 glosses in train" in log
    with pytest.raises(InputError, match="row 1: there is no column who"):
        read(tmp_path, CLEAN, columns="signer=Who")


def test_a_slash_may_be_part_of_a_gloss(tmp_path):
    assert read(tmp_path, "video,glosses\na,HE/SHE GO\n").clips[0].glosses == ("HE/SHE", "GO")
    assert read(tmp_path, "video,glosses\na,HE/SHE\n", gloss_separator="space").clips[0].glosses == ("HE/SHE",)


def test_a_workbook_is_told_what_it_is(tmp_path):
    (tmp_path / "m.XLSX").write_bytes(b"PK\x03\x04\xff")
    with pytest.raises(InputError, match="is a workbook"):
        read_manifest(tmp_path / "m.XLSX", 25)


@pytest.mark.parametrize(
    ("rows", "fault"),
    [
        (["a.mp4,A,train,,", "a.mp4,A,test,,0 0 8 16"], "overlaps"),
        (["a.mp4,A,train,,", "copy.mkv,A,test,0.04,"], "overlaps"),
        (["a.mp4,A,train,,0 0 8 16", "a.mp4,A,test,,8 0 8 16"], None),
        (["a.mp4," + "A " * 1001 + ",train,,"], "row 2: 1001 glosses are over the limit"),
    ],
)
def test_the_same_signing_in_two_splits_and_an_endless_label(tsr, tmp_path, rows, fault):
    repackage(write_clip(tmp_path / "a.mp4", "RED BLUE"), tmp_path / "copy.mkv")
    (tmp_path / "m.csv").write_text("\n".join(["video,glosses,split,start,crop", *rows]))
    settings = {"data.source": tmp_path / "m.csv", "data.dir": tmp_path / "d", "data.dev_share": 0}
    log = tsr("prepare", "--config=demo", *flags(settings), status=1 if fault else 0).err
    assert (fault or "1 train, 0 dev, 1 test") in log


def test_one_video_in_two_folders_stays_in_one_split(tsr, tmp_path):
    for folder in "ab":
        for number in range(4):
            write_clip(tmp_path / folder / f"{number}.mp4", "RED BLUE", seed=number)
    rows = [f"{folder}/{number}.mp4,A,{start}" for folder, start in (("a", 0), ("b", 0.04)) for number in range(4)]
    (tmp_path / "m.csv").write_text("\n".join(["video,glosses,start", *rows]))
    log = tsr("prepare", "--config=demo", *flags({"data.source": tmp_path / "m.csv", "data.dir": tmp_path / "d"})).err
    assert "4 train, 2 dev, 2 test" in log
