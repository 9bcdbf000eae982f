import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import tsr_jax
from tests.corpora import TINY, flags, write_corpus
from tests.parity import weights
from tsr_jax.job.start import with_imagenet
from tsr_jax.models.base_model import base_model_shapes
from tsr_jax.models.catalog import Architecture, create_base_model
from tsr_jax.models.resnet import DEPTHS

PARITY = Path(__file__).parent / "parity"
GLOSSES = ["RED", "GREEN", "BLUE", *(f"G{index}" for index in range(36))]


@pytest.fixture(scope="module")
def state():
    return weights.state_dict(PARITY / "vac.keys.tsv", 5)


@pytest.fixture
def convert(tsr, tmp_path):
    def run(checkpoint, *extra, glosses=GLOSSES, status=0):
        if isinstance(checkpoint, dict):
            save_file(checkpoint, tmp_path / "model.safetensors")
            checkpoint = tmp_path / "model.safetensors"
        (tmp_path / "glosses.txt").write_text("\r\n".join(glosses), encoding="utf-8-sig")
        files = [f"--checkpoint={checkpoint}", f"--vocabulary={tmp_path}/glosses.txt", f"--out={tmp_path}/out"]
        return tsr("import", *files, *extra, status=status)

    return run


@pytest.mark.parametrize("key", ["model_state_dict", "moduleNet_state_dict"])
def test_a_checkpoint_as_the_releases_save_it(convert, state, tmp_path, key):
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    tensors = {name.replace("conv2d.", "conv2d.module."): torch.from_numpy(value) for name, value in state.items()}
    content = {key: tensors, "rng_state": {"numpy": np.random.RandomState(0).get_state()}, "best": np.float64(21.2)}
    torch.save(content, tmp_path / "new.pt")
    # As NumPy 1 and a GPU would have written it.
    with zipfile.ZipFile(tmp_path / "new.pt") as new, zipfile.ZipFile(tmp_path / "old.pth", "w") as old:
        for name in new.namelist():
            data = new.read(name)
            if name.endswith("data.pkl"):
                assert b"numpy._core" in data and b"\x03\x00\x00\x00cpu" in data
                data = data.replace(b"numpy._core", b"numpy.core").replace(
                    b"\x03\x00\x00\x00cpu", b"\x06\x00\x00\x00cuda:0"
                )
            old.writestr(name, data)

    assert (
        "squashed to 256 px (lanczos) and cropped to 224 px, at 30 fps" in convert(tmp_path / "old.pth", "--fps=30").out
    )
    log_probs = tsr_jax.load(tmp_path / "out", precision="float32").log_probs(weights.frames(37, 64, 5))
    np.testing.assert_allclose(log_probs, np.load(PARITY / "vac.npz")["x1_head1"], atol=1e-3)


def test_a_checkpoint_cannot_run_code(convert, tmp_path):
    torch = pytest.importorskip("torch", reason="needs the torch extra")

    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model_state_dict": MakesAFolder()}, tmp_path / "code.pt")
    assert "would run code" in convert(tmp_path / "code.pt", status=1).err
    assert not (tmp_path / "ran").exists()
    (tmp_path / "junk.pt").write_text("junk")
    assert "damaged" in convert(tmp_path / "junk.pt", status=1).err


@pytest.mark.parametrize(
    ("added", "removed", "message"),
    [
        ("extra.weight", "", "keys that we cannot use: extra.weight"),
        ("", "conv2d.layer3.1.bn2.running_var", "keys missing: conv2d.layer3.1.bn2.running_var"),
        ("conv1d.fc.bias", "", "keys of another shape: conv1d.fc.bias (3,)"),
        ("conv2d.corr1.weights2", "", "is CorrNet"),
        ("", "conv2d.conv1.weight", "is another architecture"),
    ],
)
def test_keys_that_do_not_fit_are_named(convert, state, tmp_path, added, removed, message):
    changed = {
        key: value for key, value in (state | {added: np.zeros(3, np.float32)}).items() if key and key != removed
    }
    assert message in convert(changed, status=1).err
    assert not (tmp_path / "out").exists()


def test_the_vocabulary_must_fit(convert, state):
    assert "gives 38 glosses, but" in convert(state, glosses=GLOSSES[1:], status=1).err
    assert "more than once: RED" in convert(state, glosses=[*GLOSSES[:-1], "RED"], status=1).err


def test_imagenet_weights_come_from_a_local_file(state, tmp_path):
    resnet = {key.removeprefix("conv2d."): value for key, value in state.items() if key.startswith("conv2d.")}
    save_file(resnet | {"fc.bias": np.zeros(1000, np.float32)}, tmp_path / "resnet.safetensors")
    shapes = {name: base_model_shapes(create_base_model(Architecture("vac", name, 8), 3, {}), 32) for name in DEPTHS}
    loaded = with_imagenet(shapes["resnet18"], "resnet18", tmp_path / "resnet.safetensors")
    np.testing.assert_array_equal(
        loaded["params"]["extractor"]["conv1"]["kernel"], resnet["conv1.weight"].transpose(2, 3, 1, 0)
    )
    np.testing.assert_array_equal(loaded["batch_stats"]["extractor"]["bn1"]["var"], resnet["bn1.running_var"])
    with pytest.raises(tsr_jax.InputError, match=r"keys missing: layer1\.2"):
        with_imagenet(shapes["resnet34"], "resnet34", tmp_path / "resnet.safetensors")


def test_stage_two_alone_adds_a_tsrnet_to_an_imported_model(convert, tsr, state, tmp_path):
    convert(state)
    assert "is not empty" in convert(state, status=1).err
    # Small frames keep this quick.
    record = json.loads((tmp_path / "out/model.json").read_text())
    record["preprocessing"].update(size=16, margin=0)
    (tmp_path / "out/model.json").write_text(json.dumps(record))

    settings = {name: value for name, value in TINY.items() if name.startswith(("stage2", "factor"))}
    settings |= {"data.source": write_corpus(tmp_path / "corpus"), "data.dir": tmp_path / "data", "stage2.epochs": 1}
    job = [
        "--config=demo",
        f"--workdir={tmp_path}/run",
        *flags(settings | {"init": tmp_path / "out", "stage1.epochs": 0}),
    ]
    assert "conflicts with the model" in tsr(*job, "--config.model.base=mstnet", status=1).err
    tsr(*job)
    trained = json.loads((tmp_path / "run/model/model.json").read_text())
    assert (trained["weights"], trained["vocabulary"], trained["factor"]) == (record["weights"], GLOSSES, 2)
