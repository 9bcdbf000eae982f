"""Data parallelism: the packed frames are cut among all devices, and everything else is copied to each."""

from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from tsr_jax.data.batches import Batch, Share

AXIS = "data"


def create_mesh() -> Mesh:
    """All devices, host by host. The axis is Auto, as gathering from a sharded Explicit one is refused."""
    devices = sorted(jax.devices(), key=lambda device: (device.process_index, device.id))
    return Mesh(np.array(devices), (AXIS,), axis_types=(AxisType.Auto,))


def host_share(mesh: Mesh) -> Share:
    mine = [index for index, device in enumerate(mesh.devices) if device.process_index == jax.process_index()]
    return Share(mine[0], mine[-1] + 1, mesh.size)


def _place(tree: Any, mesh: Mesh, *axes: str) -> Any:
    sharding = NamedSharding(mesh, PartitionSpec(*axes))
    if jax.process_count() == 1:
        return jax.device_put(tree, sharding)
    return jax.tree.map(lambda leaf: jax.make_array_from_process_local_data(sharding, np.asarray(leaf)), tree)


def replicate(tree: Any, mesh: Mesh) -> Any:
    """Arrays that every host has alike, on every device."""
    return _place(tree, mesh)


def to_devices(batch: Batch, mesh: Mesh) -> Batch:
    """The whole batch, from one whose packs hold this host's share."""
    return replicate(batch._replace(packs=()), mesh)._replace(packs=_place(batch.packs, mesh, AXIS))


def to_host(tree: Any) -> Any:
    """A copy of replicated arrays that outlives their donation."""
    return jax.tree.map(lambda leaf: np.array(leaf.addressable_data(0)), tree)


def spread(x: Array, mesh: Mesh | None, by_row: bool) -> Array:
    """Has the compiler cut `x` by row, if that is asked for and the rows divide evenly, and otherwise copy it."""
    if mesh is None:
        return x
    layout = PartitionSpec(AXIS) if by_row and len(x) % mesh.size == 0 else PartitionSpec()
    return jax.lax.with_sharding_constraint(x, NamedSharding(mesh, layout))
