"""What the benchmarks run on."""

import os
import platform
import re
from pathlib import Path

import jax

_CPU_INFO = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""


def _cpu_field(name: str) -> str:
    found = re.search(rf"^{name}\s*: (.*)", _CPU_INFO, re.MULTILINE)
    return found[1] if found else ""


_FLAGS = set(_cpu_field("flags").split())
HAS_VNNI = bool(_FLAGS & {"avx512_vnni", "avx_vnni"})
CPU_HAS_BFLOAT16 = bool(_FLAGS & {"avx512_bf16", "amx_bf16"})


def _describe_cpu() -> str:
    """Virtual machines share a CPU's name across generations, so this adds its family, model and instructions."""
    has = {"AVX-512": "avx512f" in _FLAGS, "AVX2": "avx2" in _FLAGS, "VNNI": HAS_VNNI, "bfloat16": CPU_HAS_BFLOAT16}
    details = [f"family {_cpu_field('cpu family')}", f"model {_cpu_field('model')}", *filter(has.get, has)]
    return f"{os.cpu_count()} cores of {_cpu_field('model name') or platform.machine()} ({', '.join(details)})"


def describe_machine() -> str:
    hardware = _describe_cpu() if jax.default_backend() == "cpu" else jax.devices()[0].device_kind
    return f"{hardware}, JAX {jax.__version__}"
