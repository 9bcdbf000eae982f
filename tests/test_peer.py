"""Training against an independent implementation in PyTorch."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from tests.parity import weights
from tsr_jax.data.plan import Augmentation, BatchShape

pytest.importorskip("torch", reason="needs the torch extra")

from benchmarks.pairing import OurTrainer, Pair, pictures
from benchmarks.peer.running import Spec, Trainer, log_probs
from benchmarks.race import ONNX, OURS, PLAIN, TUNED, compared, lazily, race


@pytest.mark.parametrize(
    "spec",
    [
        Spec("mstnet", "resnet34", 64, 12, 64),
        Spec("vac", "small", 16, 12, 16),
        Spec("light", "resnet18_cut", 16, 12, 32),
    ],
)
def test_inference_agrees_with_pytorch(spec, exact):
    pair = Pair(spec).settle()
    clip = pictures(50, spec.side, seed=1)
    expected = log_probs(pair.base, pair.tsrnet, pair.base.conv2d, clip[::3], bfloat16=False)
    assert expected.std(axis=0).mean() > 0.02
    np.testing.assert_allclose(pair.inference()(clip), expected, atol=1e-3)


@pytest.mark.parametrize("stage", [1, 2])
def test_five_steps_agree_with_pytorch(stage, exact):
    pair = Pair(Spec("vac", "resnet18", 64, 12, 64))
    ours = OurTrainer(pair, stage)
    theirs = Trainer(pair.base, pair.tsrnet, stage)
    theirs.base.double(), theirs.tsrnet.double()
    start = flatten_dict(pair.variables(theirs.trained))
    batches = pair.batches(stage, np.full(5, 26), 1, Augmentation(0, 0, 1, 0, 1))
    labels = [[1 + clip, 7, 7, 2] for clip in range(5)]
    batches = replace(batches, read=lambda plan, frames: weights.frames(26, 64, plan.clip)[frames], labels=labels)
    actual = dict(start)
    for step in range(5):
        (plan,) = batches.plan.clips(step)
        # Both step from the same weights. Otherwise one ReLU that rounding flips sets them apart more at each step.
        shared = pair.variables(theirs.trained)
        ours.state = ours.state._replace(variables=jax.device_put(shared, may_alias=False))
        loss = theirs(*theirs.collate([batches.read(plan, plan.frames)]), [labels[plan.clip]])
        assert ours(batches.pack([plan], BatchShape(31, 31), step)) == pytest.approx(loss, rel=2e-4)
        before = flatten_dict(shared)
        for path, after in flatten_dict(jax.device_get(ours.state.variables)).items():
            actual[path] = actual[path] + (after - before[path])

    expected = flatten_dict(pair.variables(theirs.trained))
    assert actual.keys() == expected.keys()
    for path in actual:
        moved, apart = (np.abs(expected[path] - other[path]).mean() for other in (start, actual))
        # BN cancels the bias before it, whose gradient is then only weight decay and rounding.
        cancelled = path[-1] == "bias" and path[-2] in ("conv1", "conv2", "conv", "widen", "spread", "narrow")
        assert apart < (0.25 if cancelled else 0.03) * moved, path


def test_a_failing_contender_costs_only_its_own_cell(capsys):
    def check(name, output):
        assert output == "right", "too far"

    times = race(
        {PLAIN: lambda: "right", TUNED: lazily(lambda: 1 / 0), ONNX: lambda: "wrong", OURS: lambda: "right"}, check
    )
    _, ours, plain, tuned, onnx, bfloat16 = compared("Work", times)
    assert ours.endswith("ms") and plain.endswith("x**") and (tuned, onnx, bfloat16) == ("failed", "failed", "")
    assert "ZeroDivisionError" in capsys.readouterr().err
