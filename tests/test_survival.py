"""Kills, signals, failing disks, damaged checkpoints, buckets, and what earlier releases stored."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import fsspec
import numpy as np
import pytest
from fsspec.implementations.dirfs import DirFileSystem

import tsr_jax
from benchmarks.survival import survive
from tests.corpora import TINY, clip_frames, flags, write_corpus
from tsr_jax.data import sharing
from tsr_jax.main import main
from tsr_jax.training import loop

SETTINGS = TINY | {"data.source": "corpus/manifest.csv", "stage1.epochs": 4, "stage1.batch_size": 2}
STORED = Path(__file__).parent / "stored"


def job(workdir="run", **changes):
    return ["--config=demo", f"--workdir={workdir}", *flags(SETTINGS | changes)]


def record(workdir):
    return json.loads(Path(workdir, "model/model.json").read_text())


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    write_corpus(folder / "corpus")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(job("unbroken")) == 0
    return folder


@pytest.fixture(autouse=True)
def copy_of_finished(finished, tmp_path, monkeypatch):
    shutil.copytree(finished, tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")


def test_kills_change_nothing(tmp_path):
    arguments = ["--config=demo", *flags(SETTINGS | {"data.source": Path("corpus").resolve(), "save_minutes": 0})]
    survive(tmp_path, arguments, [("preparing", 5), ("stage1", 7), ("saving", 2), ("exporting", 2), ("stage2", 3)])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_within_the_epoch(tsr, monkeypatch, number):
    read = loop._Run._read_metrics

    def signalled(run, leave):
        if run.done == 6:
            os.kill(os.getpid(), number)
        read(run, leave)

    with monkeypatch.context() as patch:
        patch.setattr(loop._Run, "_read_metrics", signalled)
        assert "saved after step 7" in tsr(*job(), status=128 + number).err
    assert "continuing after step 3 of epoch 2" in tsr(*job()).err
    assert record("run") == record("unbroken")


def test_the_timer_keeps_few_checkpoints_and_the_best(tsr):
    tsr(*job(save_minutes=0))
    assert 2 <= len(list(Path("run/stage1").iterdir())) <= 4 and record("run") == record("unbroken")


def cut_short(files):
    for file in files:
        file.write_bytes(file.read_bytes()[:10])


def flip_a_bit(files):
    file = max(files, key=lambda file: file.stat().st_size)
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 4
    file.write_bytes(data)


@pytest.mark.parametrize("damage", [cut_short, flip_a_bit])
def test_a_damaged_newest_checkpoint(tsr, damage):
    tsr(*job(**{"stage1.epochs": 3, "factor": 1}))
    damage([file for file in Path("run/stage1/12").rglob("*") if file.is_file()])
    error = tsr(*job(), status=1).err
    assert "run/stage1/12: this checkpoint is damaged" in error and "Traceback" not in error
    shutil.rmtree("run/stage1/12")
    assert "continuing after epoch 2" in tsr(*job()).err
    assert record("run") == record("unbroken")


def test_a_disk_that_takes_no_checkpoint(tsr):
    tsr(*job(**{"stage1.epochs": 2, "factor": 1}))
    result = subprocess.run(
        [sys.executable, "-m", "tsr_jax.main", *job()],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
        env=os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1 and "Traceback" not in result.stderr, result.stderr
    assert "a checkpoint could not be written" in result.stderr and "File too large" in result.stderr
    assert "continuing after epoch 2" in tsr(*job()).err
    assert record("run") == record("unbroken")


def test_a_batch_that_does_not_fit_is_refused_before_the_first_step(tsr, monkeypatch):
    monkeypatch.setattr("tsr_jax.training.memory.step_bytes", lambda _: 10**15)
    error = tsr(*job(), status=1).err
    assert "the largest batch, of 56 frames, does not fit" in error and "--config.stage1.remat=true" in error
    assert not list(Path("run/stage1").glob("*"))


def test_the_second_job_on_a_store_waits(tsr, caplog):
    (store,) = (path for path in Path("runs/prepared").glob("store-*") if path.is_dir())
    (store / "index.json").rename("index.json")
    held = threading.Event()

    def first_job():
        with sharing.exclusive(store):
            held.set()
            time.sleep(2)
            Path("index.json").rename(store / "index.json")

    threading.Thread(target=first_job).start()
    held.wait()
    error = tsr("prepare", *job()).err
    assert "Waiting for another job" in error and "Preparing" not in error


class Bucket(DirFileSystem):
    """A folder behind `gs://`. As in a bucket, a file needs no parent to be made first."""

    protocol = ("gs", "gcs")
    cachable = False
    root = None

    def __init__(self, **_):
        super().__init__(str(self.root), fsspec.filesystem("file", auto_mkdir=True))

    def mkdir(self, path, **_):
        self.makedirs(path, exist_ok=True)


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """Nothing reaches the network: Orbax's two ways to Google's service lead to the same folder."""
    pytest.importorskip("gcsfs", reason="needs the gcs extra")
    from orbax.checkpoint._src.path import gcs_utils

    Bucket.root = tmp_path / "bucket"
    for protocol in Bucket.protocol:
        fsspec.register_implementation(protocol, Bucket, clobber=True)

    def kvstore(path):
        return {"driver": "file", "path": str(Bucket.root / str(path).removeprefix("gs://"))}

    monkeypatch.setattr(gcs_utils, "get_kvstore_for_gcs", kvstore)
    for name in ("is_hierarchical_namespace_enabled", "is_zonal_bucket"):
        monkeypatch.setattr(gcs_utils, name, lambda _: False, raising=False)
    return Bucket.root


def test_a_job_in_a_bucket_continues_on_a_new_machine(tsr, bucket, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "first"))
    tsr(*job("gs://b/run", **{"data.dir": "gs://b/data", "stage1.epochs": 2, "factor": 1}))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "second"))
    monkeypatch.setattr(sharing, "LEASE_SECONDS", 1)
    error = tsr(*job("gs://b/run", **{"data.dir": "gs://b/data"})).err
    assert "continuing after epoch 2" in error and "Preparing" not in error
    assert record(bucket / "b/run") == record("unbroken") and not Path("gs:").exists()
    assert "epoch 1/2" in (bucket / "b/run/log.txt").read_text()
    assert tsr("predict", "--model=gs://b/run", "corpus/0.mp4") == tsr("predict", "--model=unbroken", "corpus/0.mp4")

    (store,) = (bucket / "b/data").iterdir()
    (store / "index.json").unlink()
    store.with_suffix(".lease").write_text(str(time.time() + 1.5))
    assert "Waiting for another job" in tsr("prepare", *job(**{"data.dir": "gs://b/data"})).err
    assert (store / "index.json").exists()


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_released_formats_still_open(tsr, version):
    """These files stand for what users have stored. They are never written again; a new format adds a folder."""
    shutil.copytree(STORED / version, version)
    os.chdir(version)
    expected = np.load("log_probs.npz")
    for name, folder in (("model", "run/model"), ("int8", "int8")):
        recognizer = tsr_jax.load(folder, precision="float32")
        np.testing.assert_allclose(recognizer.log_probs(clip_frames("RED BLUE", side=8)), expected[name], atol=0.02)
    arguments = json.loads(Path("arguments.json").read_text())
    error = tsr(*arguments, "--config.stage1.epochs=101").err
    assert "continuing after epoch 100" in error and "Preparing" not in error
    assert tsr("predict", "--model=run", "--factor=1", "corpus/0.mp4").out == "RED GREEN\n"


def test_version_1_keeps_its_guard_and_its_model_without_checkpoints(tsr):
    shutil.copytree(STORED / "v1", "v1")
    os.chdir("v1")
    arguments = json.loads(Path("arguments.json").read_text())
    before = record("run")
    shutil.copytree("run/model", "moved")
    Path("seen.csv").write_text("video,glosses,split,start\ncorpus/0.mp4,RED GREEN,test,0.04\n")
    scoring = ["evaluate", *arguments, "--model=moved", "--workdir=scores", "--config.data.source=seen.csv"]
    assert "would be too good" in tsr(*scoring, status=1).err

    for stage in ("stage1", "stage2-x2"):
        shutil.rmtree(f"run/{stage}")
    assert "--config.init=run" in tsr(*arguments, "--config.stage1.epochs=1", status=1).err
    assert ", epoch" not in tsr(*arguments).err
    assert [record("run")[part] for part in ("weights", "upsamplers")] == [before["weights"], before["upsamplers"]]


@pytest.mark.parametrize("file", ["run/run.json", "run/stage1/16/metrics/metrics", "runs/prepared/store-*/index.json"])
def test_newer_formats_are_refused_by_name(tsr, file):
    Path("unbroken").rename("run")
    (path,) = Path().glob(file)
    content = json.loads(path.read_text())
    current = content["format"]
    path.write_text(json.dumps(content | {"format": current + 1}))
    error = tsr(*job(), status=1).err
    assert f"format {current + 1} is newer than this release reads ({current})" in error and file[:12] in error
