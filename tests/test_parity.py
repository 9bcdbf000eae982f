"""Our networks against the outputs of the released PyTorch ones, through `import`."""

import re
from pathlib import Path

import jax
import numpy as np
import pytest
from safetensors.numpy import save_file

import tsr_jax
from tests.parity import weights
from tsr_jax.ctc.loss import ctc_loss, seqkd_loss
from tsr_jax.models.catalog import create_base_model
from tsr_jax.models.tsrnet import TSRNet
from tsr_jax.models.upsamplers import Sparse

PARITY = Path(__file__).parent / "parity"
FACTORS = {"cnn_bilstm": [2], "vac": [], "smkd": [], "vac_zhu": [4], "mstnet": [2, 3, 5, 7], "mstnet_csl": [3]}


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=3e-4, rtol=3e-4)


@pytest.mark.parametrize("name", FACTORS)
def test_parity(name, tsr, tmp_path):
    case = np.load(PARITY / f"{name}.npz")
    seed = int(case["seed"])
    frames = weights.frames(int(case["frame_count"]), int(case["frame_size"]), seed)
    save_file(weights.state_dict(PARITY / f"{name}.keys.tsv", seed), tmp_path / "base.safetensors")
    if FACTORS[name]:
        save_file(weights.state_dict(PARITY / f"{name}.tsrnet.keys.tsv", seed), tmp_path / "tsrnet.safetensors")
    (tmp_path / "glosses.txt").write_text("".join(f"G{index}\n" for index in range(1, 40)))
    files = [f"--checkpoint={tmp_path}/base.safetensors", f"--vocabulary={tmp_path}/glosses.txt"]
    assert {key for key in case if re.fullmatch(r"x\d_rebuilt", key)} == {f"x{n}_rebuilt" for n in FACTORS[name]}

    for factor in [1, *FACTORS[name]]:
        extra = [f"--tsrnet={tmp_path}/tsrnet.safetensors", f"--factor={factor}"] if factor > 1 else []
        tsr("import", *files, *extra, f"--out={tmp_path}/x{factor}")
        with jax.default_matmul_precision("highest"):
            recognizer = tsr_jax.load(tmp_path / f"x{factor}", precision="float32")
            assert recognizer.model.architecture.base == name
            close(recognizer.log_probs(frames), case[f"x{factor}_head1"])
            features = recognizer.compiled.extraction().extract(frames[::factor])
            close(features, case["features"][::factor])
            check_every_head(recognizer.model, features, factor, case)


def check_every_head(model, features, factor, case):
    labels = case["labels"][None]

    @jax.jit
    def run(variables, upsampler, features):
        lengths = np.array([features.shape[1]])
        if factor > 1:
            features = TSRNet(factor).apply(upsampler, Sparse(features, None, lengths, lengths * factor), train=False)
        base_model = create_base_model(model.architecture, model.classes, {})
        heads = base_model.apply(variables, features, lengths * factor, train=False, method="read")
        outputs = {"rebuilt": features[0], "seqkd": seqkd_loss(*heads[:2]) if len(heads) > 1 else 0}
        for number, head in enumerate(heads, start=1):
            outputs[f"head{number}"] = jax.nn.log_softmax(head.logits[0])
            outputs[f"ctc{number}"] = ctc_loss(head, labels, np.array([labels.size]))[0][0]
        return outputs

    upsampler = model.upsamplers["tsrnet", factor].variables if factor > 1 else None
    outputs = run(model.variables, upsampler, features[None])
    for key in (key for key in case if key.startswith(f"x{factor}_")):
        if key == "x1_seqkd":
            np.testing.assert_allclose(outputs["seqkd"], case[key], rtol=1e-4)
        else:
            close(outputs[key.partition("_")[2]], case[key])
