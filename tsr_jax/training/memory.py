"""A step's memory: finding out at once whether the largest batch fits, and reusing it from step to step on a CPU."""

import contextlib
import ctypes
import os
import platform
from collections.abc import Iterator
from typing import Any

import jax

from tsr_jax.errors import InputError

# The numbers of these `mallopt` parameters in glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_MMAP_MAX = -4
# A heap that is never trimmed may hold a step's memory twice, once a step has outgrown the gap that another left.
ROOM_TO_KEEP = 2.5


def step_bytes(compiled: Any) -> int:
    """What a compiled step needs on each device, by the compiler's own analysis."""
    sizes = compiled.memory_analysis()
    outputs = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return sizes.argument_size_in_bytes + outputs + sizes.temp_size_in_bytes


def host_memory_for(compiled: Any) -> contextlib.AbstractContextManager[None]:
    """The context in which to run a step on a CPU. One that is too large is refused, or the kernel would kill us."""
    needed = step_bytes(compiled)
    present = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > present:
        raise MemoryError(f"it needs {needed / 1e9:.1f} GB, and the machine has {present / 1e9:.1f} GB")
    if ROOM_TO_KEEP * needed > present:
        return contextlib.nullcontext()
    return keeping_freed_memory()


def run_steps_in_calling_thread() -> None:
    """glibc keeps large blocks only for the main thread. This takes effect if JAX has not started its devices yet."""
    jax.config.update("jax_cpu_enable_async_dispatch", False)


@contextlib.contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Has glibc reuse large blocks. It would hand them back, and a step would spend a third of its time on faults."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        # These are the values at which glibc's own adjustment ends.
        libc.mallopt(M_MMAP_MAX, 65536)
        libc.mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(M_TRIM_THRESHOLD, 64 * 2**20)
        libc.malloc_trim(0)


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
