"""Runs and stores outlive new settings and new defaults."""

import json
import shutil
from pathlib import Path

import pytest

from tests.corpora import TINY, flags, write_corpus
from tsr_jax import defaults
from tsr_jax.job.continuing import BEFORE_ADDED
from tsr_jax.settings import request as settings
from tsr_jax.video.preprocess import Preprocessing

FIRST_RELEASE = Path(__file__).parent / "stored/v1"
CONFIG = """
from tsr_jax.defaults import default_config

def get_config():
    config = default_config("vac")
    config.model.update(extractor="small", dropout=0.1)
    return config
"""
SETTINGS = flags(TINY | {"data.source": "corpus", "data.margin": 2, "factor": 1})
LONGER = "--config.stage1.epochs=3"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_corpus(tmp_path / "corpus")
    Path("mine.py").write_text(CONFIG)
    Path("bundled.py").write_text(CONFIG)
    Path("other.py").write_text(CONFIG.replace("0.1", "0.2"))
    bundled = settings._bundled() | {name: tmp_path / f"{name}.py" for name in ("bundled", "other")}
    monkeypatch.setattr(settings, "_bundled", lambda: bundled)


def change_defaults(monkeypatch):
    original = defaults.default_config

    def changed(base="vac"):
        config = original(base)
        config.augment.scale = 0.3
        config.stage1.decay_epochs = (1,)
        config.data.fit = "squash"
        config.beam_width = 3
        return config

    for module in (defaults, settings):
        monkeypatch.setattr(module, "default_config", changed)


def model(workdir):
    return json.loads(Path(workdir, "model/model.json").read_text())


def test_every_setting_since_the_first_release_has_its_earlier_value():
    recorded = json.loads((FIRST_RELEASE / "run/run.json").read_text())["settings"]
    assert defaults.flatten(defaults.default_config()).keys() - recorded.keys() == BEFORE_ADDED.keys()


def test_a_store_keeps_the_name_that_the_first_release_gave_it():
    expected = "Preprocessing(size=8, margin=2, fit='pad', interpolation='area', fps=25.0)"
    assert repr(Preprocessing(8, 2, "pad", "area", 25.0)) == expected


@pytest.mark.parametrize("config", ["bundled", "mine.py"])
def test_a_run_keeps_what_it_started_with(tsr, monkeypatch, config):
    job = [f"--config={config}", *SETTINGS]
    tsr(*job, "--workdir=unbroken", LONGER)
    tsr(*job, "--workdir=run")
    change_defaults(monkeypatch)
    log = tsr(*job, "--workdir=run", LONGER).err
    assert "keeps what it started with" in log and "augment.scale=0.0" in log and "Preparing" not in log
    assert model("run") == model("unbroken")
    tsr("evaluate", *job, "--workdir=run")
    assert "augment.scale: 0.0 -> 0.3" in tsr(*job, "--workdir=run", LONGER, "--config.augment.scale=0.3", status=1).err
    tsr(*job, "--workdir=new")
    assert model("new")["preprocessing"]["fit"] == "squash"


def test_a_run_of_the_first_release_keeps_its_settings_and_finds_its_store(tsr, monkeypatch):
    shutil.copytree(FIRST_RELEASE, "v1")
    monkeypatch.chdir("v1")
    change_defaults(monkeypatch)
    arguments = json.loads(Path("arguments.json").read_text())
    log = tsr(*arguments, "--config.stage1.epochs=101").err
    assert "augment.scale=0.0" in log and "continuing after epoch 100" in log and "Preparing" not in log
    # A new run records its framing, which changes no frame of this corpus.
    log = tsr("prepare", *arguments, "--workdir=new", "--config.data.fit=pad").err
    assert "Preparing" not in log


def test_what_the_user_changes_is_still_refused(tsr):
    job = ["--config=mine.py", "--workdir=run", *SETTINGS]
    tsr(*job, "--config.seed=1")
    assert "seed: 1 -> 0" in tsr(*job, status=1).err
    for text, change in (
        (CONFIG.replace("0.1", "0.2"), "0.1 -> 0.2"),
        (CONFIG.replace(", dropout=0.1", ""), "0.1 -> 0.3"),
    ):
        Path("mine.py").write_text(text)
        assert f"model.dropout: {change}" in tsr(*job, "--config.seed=1", status=1).err

    tsr("--config=bundled", "--workdir=second", *SETTINGS)
    assert "model.dropout: 0.1 -> 0.2" in tsr("--config=other", "--workdir=second", *SETTINGS, status=1).err
