from pathlib import Path

import pytest

from tsr_jax.defaults import CAMERA_AUGMENTATION, default_config, flatten
from tsr_jax.flags import parse_flags
from tsr_jax.settings.overrides import as_flag, parse_overrides
from tsr_jax.settings.request import load_request

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--config=demo", "--config.stage1.epoch=3"], 1, "Did you mean stage1.epochs?"),
        (["--config=demo", "--config.factor=two"], 1, "expected a whole number"),
        (["--config=demo", "--config.factor", "0"], 1, "factor is 0; it must be 1 to 64"),
        (["--config=demo", "--config.stage1.learning_rate=nan"], 1, "must be 0 or more"),
        (["--config=demo", "--config.stage2.loss=L1"], 1, "choose from ctc, l2"),
        (["--config=demo", "--config.stage1.epochs=0"], 1, "--config.init"),
        (["--config=dmeo"], 1, "nor one of boston104"),
        (["--config=demo", "--workdri=x"], 2, "unrecognized arguments: --workdri"),
        (["--config=demo", "--work=x"], 2, "unrecognized arguments"),
        (["--workdir=x", "prepare", "--config=demo"], 2, "comes before its flags"),
        (["--config=demo", "--config.stage1.remat=maybe"], 1, "expected true or false"),
        (["--config=demo", "--config.stage1.decay_epochs=1.5,2"], 1, "expected whole numbers"),
        (["--config=demo", "--config.stage1.decay_epochs=1 2"], 1, "expected whole numbers"),
        (["--config=demo", "--config.data.source"], 1, "expected a value"),
        (["--config=demo", "--config.stage1={}"], 1, "is not a setting"),
        (["--config=demo", "--config.stage2.method=linear"], 1, "choose from tsrnet, lean"),
        (["--flagfile=gone.flags"], 2, "gone.flags"),
        (["score", "--ref=a", "--hyp=b", "--config.seed=1"], 2, "takes no --config settings"),
        ([], 2, "--config is required"),
    ],
)
def test_wrong_flags(tsr, arguments, status, message):
    assert message in tsr(*arguments, status=status).err


def test_a_misspelt_setting_in_a_config_file(tsr, tmp_path):
    (tmp_path / "mine.py").write_text((ROOT / "configs/demo.py").read_text().replace("config.factor", "config.facter"))
    assert "facter is not a setting" in tsr(f"--config={tmp_path}/mine.py", status=1).err


def test_switching_the_base_model_brings_its_recipe():
    paper = load_request("phoenix", {}).config
    assert (paper.model.extractor, paper.stage1.epochs, paper.stage1.gradient_share, paper.factor) == (
        "resnet34",
        85,
        0.5,
        3,
    )
    vac = load_request(
        "phoenix", parse_overrides(["--config.model.base=vac", "--config.stage1.decay_epochs=(5, 9)"])
    ).config
    assert (vac.model.extractor, vac.stage1.epochs, vac.stage1.gradient_share) == ("resnet18", 40, 1)
    assert (vac.loss.distillation, vac.stage1.decay_epochs) == (25, (5, 9))


@pytest.mark.parametrize("file", sorted(ROOT.glob("configs/*.py")), ids=lambda file: file.stem)
def test_only_the_papers_configs_mirror_and_squash(file):
    config = load_request(str(file), {}).config
    expected = (0, "pad") if file.stem in ("custom", "laptop", "boston104", "demo") else (0.5, "squash")
    assert (config.augment.flip, config.data.fit) == expected


def test_the_docs_describe_every_setting():
    page = (ROOT / "docs/configuration.md").read_text()
    for name in flatten(default_config()):
        assert f"`{name}`" in page or f"`{name.replace('stage1', 'stageN').replace('stage2', 'stageN')}`" in page


@pytest.mark.parametrize("file", sorted(ROOT.glob("configs/*.py")), ids=lambda file: file.stem)
def test_only_the_configs_for_your_own_videos_distort_them(file):
    augment = load_request(str(file), {}).config.augment
    assert {augment[name] > 0 for name in CAMERA_AUGMENTATION} == {file.stem in ("custom", "laptop")}


@pytest.mark.parametrize(
    ("arguments", "value"),
    [
        (["--config.stage1.decay_epochs=30,50"], (30, 50)),
        (["--config.stage1.decay_epochs=[30]"], (30,)),
        (["--config.stage1.decay_epochs="], ()),
        (["--config.stage1.decay_epochs=1,2", "--config.stage1.decay_epochs=3"], (3,)),
        (["--config.stage1.remat"], True),
        (["--noconfig.stage1.remat"], False),
        (["--config.stage1.remat", "False"], False),
        (["--config.stage1.learning_rate", "1e-3"], 0.001),
        (["--config.data.columns=video=a b,glosses=c"], "video=a b,glosses=c"),
        (["--config.data.source", "007"], "007"),
    ],
)
def test_spellings_of_a_setting(arguments, value):
    ((name, parsed),) = parse_overrides(parse_flags([*arguments, "--config=demo"]).settings).items()
    assert parsed == value and type(parsed) is type(value)
    assert parse_overrides([as_flag(name, value)]) == {name: value}


@pytest.mark.parametrize("first", ["", "# The demo\n", "\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_flag_files_as_editors_save_them(tmp_path, first, encoding):
    (tmp_path / "inner").write_text("--config.seed=4\n--config.factor=5")
    text = f"{first}--config=demo\n\n--flagfile={tmp_path}/inner\n  --config.data.source=my clips.csv \n"
    (tmp_path / "outer").write_text(text, encoding=encoding, newline="\r\n")
    flags = parse_flags(["prepare", f"--flagfile={tmp_path}/outer", "--config.factor=6"])
    assert flags.config == "demo"
    assert parse_overrides(flags.settings) == {"seed": 4, "factor": 6, "data.source": "my clips.csv"}


def test_a_flag_file_in_another_encoding_is_named(tsr, tmp_path):
    (tmp_path / "wide.flags").write_text("--config=demo", encoding="utf-16")
    assert "wide.flags: not UTF-8" in tsr(f"--flagfile={tmp_path}/wide.flags", status=2).err
