"""What depends on the machine: the compute type and the compilation cache."""

import jax
import jax.numpy as jnp

from tsr_jax.errors import InputError
from tsr_jax.files import cache_dir

# XLA leaves half of each AVX-512 register unused by default. Other devices ignore this.
COMPILER_OPTIONS = {"xla_cpu_prefer_vector_width": 512}


def compute_dtype(precision: str) -> jnp.dtype:
    """The type of activations. Parameters, BN statistics, softmax and losses are always float32."""
    if precision == "auto":
        device = jax.local_devices()[0]
        ampere_or_later = device.platform == "gpu" and str(device.compute_capability).split(".")[0] not in "567"
        precision = "bfloat16" if device.platform == "tpu" or ampere_or_later else "float32"
    if precision not in ("float32", "bfloat16"):
        raise InputError(f"precision is {precision!r}; choose from auto, float32, bfloat16")
    return jnp.dtype(precision)


def enable_compilation_cache() -> None:
    """Keeps compiled programs between launches, unless the user has set up JAX's cache already."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_dir() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.01)
