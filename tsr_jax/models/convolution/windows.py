"""Cutting one axis into overlapping windows, and adding such windows back together."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array


def pad_axis(x: Array, axis: int, before: int, after: int) -> Array:
    """Pads with zeros. Negative amounts cut."""
    amounts = [(0, 0, 0)] * x.ndim
    amounts[axis] = (before, after, 0)
    return jax.lax.pad(x, x.dtype.type(0), amounts)


def cut_windows(x: Array, axis: int, size: int, step: int) -> list[Array]:
    """`size` views of `x`. Along `axis`, view i holds element i of each window. Windows start `step` apart."""
    last_start = x.shape[axis] - size
    return [jax.lax.slice_in_dim(x, offset, offset + last_start + 1, step, axis) for offset in range(size)]


def add_windows(views: Sequence[Array], axis: int, step: int) -> Array:
    """The transpose of `cut_windows`: each element is the sum of the windows that cover it.

    The axis comes out rounded up to a multiple of `step`.
    """
    overlaps = math.ceil(len(views) / step)
    phases: list[Array] = []
    for phase in range(step):
        shifted = [pad_axis(view, axis, shift, overlaps - 1 - shift) for shift, view in enumerate(views[phase::step])]
        phases.append(sum(shifted[1:], shifted[0]) if shifted else jnp.zeros_like(phases[0]))
    return jax.lax.collapse(jnp.stack(phases, axis + 1), axis, axis + 2)
