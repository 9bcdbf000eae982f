"""What depends on the machine: the compute type and the compilation cache."""

from typing import Any

import jax
import jax.numpy as jnp

from tsr_jax.errors import InputError
from tsr_jax.files import cache_dir
from tsr_jax.limits import PRECISIONS

# XLA leaves half of each AVX-512 register unused by default. Other devices ignore this.
COMPILER_OPTIONS = {"xla_cpu_prefer_vector_width": 512}


def compute_dtype(precision: str) -> jnp.dtype:
    """The type of activations. Parameters, BN statistics, softmax and losses are always float32."""
    if precision not in PRECISIONS:
        raise InputError(f"precision is {precision!r}; choose from {', '.join(PRECISIONS)}")
    if precision == "auto":
        precision = "bfloat16" if _has_bfloat16(jax.local_devices()[0]) else "float32"
    return jnp.dtype(precision)


def _has_bfloat16(device: Any) -> bool:
    if device.platform == "gpu":
        # NVIDIA's generations before Ampere lack it.
        generation = str(device.compute_capability).split(".")[0]
        return generation not in ("5", "6", "7")
    return device.platform == "tpu"


def enable_compilation_cache() -> None:
    """Keeps compiled programs between launches, unless the user has set up JAX's cache already."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_dir() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.01)
