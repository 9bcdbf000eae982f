"""Training against an independent implementation in PyTorch."""

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from tests.parity import weights

pytest.importorskip("torch", reason="needs the torch extra")

from benchmarks.pairing import OurTrainer, Pair, PeerTrainer


@pytest.mark.parametrize("stage", [1, 2])
def test_five_steps_agree_with_pytorch(stage, exact):
    pair = Pair(classes=12, width=64, factor=3)
    ours, theirs = OurTrainer(pair, stage, filler=0.2), PeerTrainer(pair, stage)
    theirs.vac.double(), theirs.tsrnet.double()
    start = flatten_dict(pair.variables(theirs.trained))
    for step in range(5):
        clips, labels = [weights.frames(26, 64, step)], [[1 + step, 7, 7, 2]]
        assert ours(clips, labels) == pytest.approx(theirs(clips, labels), rel=2e-4)

    actual, expected = flatten_dict(jax.device_get(ours.state.variables)), flatten_dict(pair.variables(theirs.trained))
    assert actual.keys() == expected.keys()
    for path in actual:
        moved, apart = (np.abs(expected[path] - other[path]).mean() for other in (start, actual))
        # BN cancels the bias before it, whose gradient is then only weight decay and rounding.
        cancelled = path[-1] == "bias" and path[-2] in ("conv1", "conv2", "conv", "widen", "spread", "narrow")
        assert apart < (0.25 if cancelled else 0.03) * moved, path
