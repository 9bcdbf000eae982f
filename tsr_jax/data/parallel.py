"""Ordered work on several threads, in bounded memory."""

import os
from collections.abc import Callable, Iterator
from typing import TypeVar

T = TypeVar("T")


def in_order(work: Callable[[int], T], indices: range, workers: int) -> Iterator[T]:
    """Yields `work(index)` for each index, a few ahead of the consumer. `workers` 0 means one for each core."""
    import grain  # Takes seconds to import, and short commands never get here.

    if not indices:
        return
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = workers or min(cores, 16)
    # Grain's default buffer of 500 elements would hold gigabytes of video.
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + 1)
    results = iter(grain.MapDataset.range(indices.start, indices.stop).map(work).to_iter_dataset(options))
    try:
        yield from results
    finally:
        results.close()
