"""Run by test_devices.py on several devices: a ResNet's gradients on a mesh must equal those on one device."""

import jax
import numpy as np

from tests.test_steps import KEY, make_batch
from tsr_jax.models.backbone import init_backbone
from tsr_jax.models.catalog import Architecture, create_backbone
from tsr_jax.models.convolution import passes
from tsr_jax.training.mesh import create_mesh, replicate, to_devices
from tsr_jax.training.steps import Objective

# Small frames then take several chunks, as large ones do.
passes.CHUNK_PLACES = 16
backbone = create_backbone(Architecture("light", "resnet18_cut", 16), 5, {}, frozen_stages=1)
variables = jax.device_get(init_backbone(backbone, 32, KEY))
batch = make_batch(filler=4, side=32)


def gradients(params, batch, mesh):
    return jax.grad(lambda params: Objective(backbone)(variables | {"params": params}, None, batch, KEY, mesh)[0])(
        params
    )


mesh = create_mesh()
assert mesh.size == 4
run = jax.jit(gradients, static_argnums=2)
alone = run(variables["params"], batch, None)
spread = run(replicate(variables["params"], mesh), to_devices(batch, mesh), mesh)
scale = max(np.abs(leaf).max() for leaf in jax.tree.leaves(alone))
assert np.abs(alone["extractor"]["layer2_0"]["conv2"]["kernel"]).max() > 0.01 * scale
jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-3 * scale), alone, spread)
