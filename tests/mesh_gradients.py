"""Run by test_devices.py on 8 devices: the raw gradients on a mesh must equal those on one device.

python -m tests.mesh_gradients BASE:EXTRACTOR ...
"""

import sys

import flax.linen as nn
import jax
import numpy as np
from flax.traverse_util import flatten_dict

from tests.test_steps import KEY, make_batch, seeded_variables
from tsr_jax.models.catalog import Architecture, create_base_model
from tsr_jax.models.convolution import passes
from tsr_jax.training.mesh import create_mesh, replicate, to_devices
from tsr_jax.training.steps import Objective

# Small frames then take several chunks, as large ones do.
passes.CHUNK_PLACES = 16
# Rounding carries a value across ReLU's corner now and then, which moves a gradient by a percent.
nn.relu = nn.silu


def compare(base, extractor, mesh):
    side = 8 if extractor == "small" else 32
    base_model = create_base_model(Architecture(base, extractor, 16), 5, {}, frozen_stages=1)
    variables = seeded_variables(base_model, side)
    # As many rows as devices, so that the temporal model is cut among them too.
    batch = make_batch(filler=4, padding=9, side=side)
    rows = {name: np.repeat(getattr(batch, name), 4, axis=0) for name in batch._fields[1:7]}
    rows["slots"] = (rows["slots"] + np.arange(8)[:, None]) % 36
    batch = batch._replace(**rows)

    def loss(params, batch, mesh):
        return Objective(base_model, distillation=1)(variables | {"params": params}, None, batch, KEY, mesh)[0]

    gradients = jax.jit(jax.grad(loss), static_argnums=2)
    alone = flatten_dict(gradients(variables["params"], batch, None))
    spread = flatten_dict(gradients(replicate(variables["params"], mesh), to_devices(batch, mesh), mesh))
    scale = max(np.abs(leaf).max() for leaf in alone.values())
    assert max(np.abs(leaf).max() for path, leaf in alone.items() if path[0] == "extractor") > 0.01 * scale
    for path, leaf in alone.items():
        np.testing.assert_allclose(spread[path], leaf, atol=1e-4 * scale, err_msg=f"{base}: {path}")


if __name__ == "__main__":
    assert jax.device_count() == 8
    for case in sys.argv[1:]:
        compare(*case.split(":"), create_mesh())
