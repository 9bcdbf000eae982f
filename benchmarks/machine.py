"""What the benchmarks run on."""

import os
import platform
import re
from pathlib import Path

import jax
import torch

ON_CPU = not torch.cuda.is_available()
_CPU_INFO = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""


def _cpu_field(name: str) -> str:
    found = re.search(rf"^{name}\s*: (.*)", _CPU_INFO, re.MULTILINE)
    return found[1] if found else ""


_FLAGS = set(_cpu_field("flags").split())
HAS_VNNI = bool(_FLAGS & {"avx512_vnni", "avx_vnni"})
HAS_BFLOAT16 = not ON_CPU or bool(_FLAGS & {"avx512_bf16", "amx_bf16"})


def describe_machine() -> str:
    """Virtual machines share a CPU's name across generations, so this adds its family, model and instructions."""
    if ON_CPU:
        has = {"AVX-512": "avx512f" in _FLAGS, "AVX2": "avx2" in _FLAGS, "VNNI": HAS_VNNI, "bfloat16": HAS_BFLOAT16}
        details = [f"family {_cpu_field('cpu family')}", f"model {_cpu_field('model')}", *filter(has.get, has)]
        hardware = f"{os.cpu_count()} cores of {_cpu_field('model name') or platform.machine()} ({', '.join(details)})"
    else:
        hardware = torch.cuda.get_device_name()
    return f"{hardware}, JAX {jax.__version__}, PyTorch {torch.__version__.partition('+')[0]}"
