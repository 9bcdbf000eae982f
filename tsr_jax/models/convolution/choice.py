"""Choosing how a convolution runs, by platform and shape. Every choice gives the same result, up to rounding."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tsr_jax.models.convolution import passes
from tsr_jax.models.convolution.patches import Patches, PlanarPatches
from tsr_jax.models.convolution.winograd import KERNEL_SIDE, Winograd, best_tile
from tsr_jax.models.spatial import space_to_depth

# With fewer channels than these, Winograd's transforms cost more than they save, and channels do not fill a vector.
WINOGRAD_CHANNELS = 48
VECTOR_CHANNELS = 8
# From this many channels, one product over patches beats XLA's forward convolution.
DEEP_CHANNELS = 128


def convolve(x: Array, kernel: Array, stride: int, preferred_element_type: Any = None) -> Array:
    """(frames, H, W, c) with (k, k, c, n) to (frames, ceil(H / stride), ceil(W / stride), n)."""
    if len(kernel) % 2 == 0:
        return _direct(x, kernel, stride, (len(kernel) // 2, len(kernel) // 2 - 1), preferred_element_type)
    if x.dtype == jnp.float32:
        return _convolve_float32(x, kernel, stride)
    if _is_smaller_than_kernel(x, kernel, stride):
        form = Patches(x.shape[1], x.shape[2], len(kernel), stride)
        patches = form.gather(x)
        return form.scatter(
            jnp.matmul(patches, form.arrange_kernel(kernel), preferred_element_type=preferred_element_type)
        )
    return _native(x, kernel, stride, preferred_element_type)


def suits_winograd(kernel: Array, stride: int) -> bool:
    size, _, channels, features = kernel.shape
    return size == KERNEL_SIDE and stride == 1 and min(channels, features) >= WINOGRAD_CHANNELS


@functools.partial(jax.jit, static_argnums=1)
def freeze_kernel(kernel: Array, side: int) -> Array:
    """A kernel that `suits_winograd`, in that form. It serves maps of any size, and those of this side best."""
    return Winograd(side, side, best_tile(side), best_tile(side)).arrange_kernel(kernel)


@jax.jit
def convolve_frozen(x: Array, frozen_kernel: Array) -> Array:
    """`convolve` for a kernel from `freeze_kernel`, which need not be transformed at each call."""
    tile = len(frozen_kernel) - KERNEL_SIDE + 1
    return passes.forward(Winograd(x.shape[1], x.shape[2], tile, tile), x, frozen_kernel)


def _is_smaller_than_kernel(x: Array, kernel: Array, stride: int) -> bool:
    """XLA's CPU convolution is 100 times slower where its output is, as small frames give."""
    return math.ceil(min(x.shape[1:3]) / stride) < len(kernel)


def _direct(x: Array, kernel: Array, stride: int, padding: tuple[int, int], output_type: Any = None) -> Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), [padding] * 2, dimension_numbers=layout, preferred_element_type=output_type
    )


def _native(x: Array, kernel: Array, stride: int, output_type: Any = None) -> Array:
    """By the platform's own kernels."""
    size, _, _, features = kernel.shape
    if (size, stride) != (7, 2):
        return _direct(x, kernel, stride, (size // 2, size // 2), output_type)
    # Three channels leave matrix units idle, so ResNet's stem runs as a 4x4 convolution over 2x2 patches.
    even_kernel = jnp.pad(kernel, ((1, 0), (1, 0), (0, 0), (0, 0))).reshape(1, 8, 8, -1)
    patch_kernel = space_to_depth(even_kernel, 2).reshape(4, 4, -1, features)
    return _direct(space_to_depth(x, 2), patch_kernel, 1, (2, 1), output_type)


def _form(x: Array, kernel: Array, stride: int) -> passes.Form:
    _, height, width, channels = x.shape
    if suits_winograd(kernel, stride):
        return Winograd(height, width, best_tile(height), best_tile(width))
    if channels < VECTOR_CHANNELS:
        return PlanarPatches(height, width, len(kernel), stride)
    return Patches(height, width, len(kernel), stride)


def _cpu_forward(x: Array, kernel: Array, stride: int) -> Array:
    is_deep = x.shape[-1] >= DEEP_CHANNELS
    if suits_winograd(kernel, stride) or is_deep or _is_smaller_than_kernel(x, kernel, stride):
        form = _form(x, kernel, stride)
        return passes.forward(form, x, jax.lax.optimization_barrier(form.arrange_kernel(kernel)))
    return _direct(x, kernel, stride, (len(kernel) // 2, len(kernel) // 2))


# The passes are jitted so that layers of one shape are traced once.
@functools.partial(jax.jit, static_argnums=2)
def _forward(x: Array, kernel: Array, stride: int) -> Array:
    on_cpu = functools.partial(_cpu_forward, stride=stride)
    elsewhere = functools.partial(_native, stride=stride)
    return jax.lax.platform_dependent(x, kernel, cpu=on_cpu, default=elsewhere)


@functools.partial(jax.jit, static_argnums=0)
def _backward(stride: int, inputs: tuple[Array, Array], d_output: Array) -> tuple[Array, Array]:
    def elsewhere(x: Array, kernel: Array, d_output: Array) -> tuple[Array, Array]:
        _, pull_back = jax.vjp(functools.partial(_native, stride=stride), x, kernel)
        return pull_back(d_output)

    on_cpu = functools.partial(passes.backward, _form(*inputs, stride))
    return jax.lax.platform_dependent(*inputs, d_output, cpu=on_cpu, default=elsewhere)


def _forward_keeping_inputs(x: Array, kernel: Array, stride: int) -> tuple[Array, tuple[Array, Array]]:
    return _forward(x, kernel, stride), (x, kernel)


_convolve_float32 = jax.custom_vjp(_forward, nondiff_argnums=(2,))
_convolve_float32.defvjp(_forward_keeping_inputs, _backward)
