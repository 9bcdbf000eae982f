"""Finding out at once whether the largest batch fits."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import jax

from tsr_jax.errors import InputError


def step_bytes(compiled: Any) -> int:
    """What a compiled step needs on each device, by the compiler's own analysis."""
    sizes = compiled.memory_analysis()
    outputs = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return sizes.argument_size_in_bytes + outputs + sizes.temp_size_in_bytes


def check_host_memory(compiled: Any) -> None:
    """On a CPU, a step that is too large is not refused: the kernel kills the process."""
    needed, present = step_bytes(compiled), os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > present:
        raise MemoryError(f"it needs {needed / 1e9:.1f} GB, and the machine has {present / 1e9:.1f} GB")


@contextlib.contextmanager
def advising(subject: str, advice: str) -> Iterator[None]:
    """Turns running out of memory into an error that says what to change."""
    try:
        yield
    except (MemoryError, ValueError, jax.errors.JaxRuntimeError) as error:
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"{subject} does not fit in memory ({cause}). {advice}") from error
