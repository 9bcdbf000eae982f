import re
import shlex
from pathlib import Path

import pytest

from tests.corpora import TINY, flags, write_corpus

PAGE = (Path(__file__).parents[1] / "docs" / "own-network.md").read_text()
CODE = re.search(r"```python\n(.*?)```", PAGE, re.S)[1]
TRAIN, PREDICT = (shlex.split(line)[1:] for line in re.search(r"```sh\n(.*?)```", PAGE, re.S)[1].splitlines())


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return flags(
        TINY
        | {
            "data.source": write_corpus(tmp_path / "corpus"),
            "stage1.epochs": 60,
            "stage1.decay_epochs": "",
            "stage1.save_every": 60,
        }
    )


def test_the_docs_page_works(tsr, settings):
    Path("networks.py").write_text(CODE + "\nopen('imported', 'w').close()\n")
    assert "tsrnet" in tsr(*TRAIN, *settings).out
    assert tsr(*PREDICT[:-1], "corpus/10.mp4").out == "RED BLUE\n"

    Path("imported").unlink()
    assert "--code=FILE" in tsr("predict", "--model=runs/own", "corpus/10.mp4", status=1).err
    assert not Path("imported").exists()

    Path("networks.py").write_text(CODE.replace("max(axis", "mean(axis"))
    assert "model.code" in tsr(*TRAIN, *settings, status=1).err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("x = images", "x = images + self.param('gate', nn.initializers.zeros, ()) * images[::-1]", "mixes frames"),
        ("stride=2)(x), mask", "stride=2)(x), mask | True", "lets filler frames change real ones"),
        ("nn.relu(Dense(32)", "(Dense(32)", "negative features"),
        ("9)(features)", "9)(features + features.mean(axis=1, keepdims=True))", "lets padding"),
        ("x = images", "x = imgs", "networks.py, line 11: NameError"),
    ],
)
def test_networks_that_break_the_rules_are_refused_at_the_start(tsr, settings, old, new, message):
    Path("networks.py").write_text(CODE.replace(old, new))
    assert message in tsr(*TRAIN, *settings, status=1).err
    assert not Path("runs/own").exists()
