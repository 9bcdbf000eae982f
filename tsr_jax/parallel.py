"""Ordered work on several threads, in bounded memory."""

import contextlib
import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def thread_count(workers: int) -> int:
    """`workers`, or for 0 one for each core, up to 16."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return workers or min(cores, 16)


@contextlib.contextmanager
def _pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    pool = ThreadPoolExecutor(threads)
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def in_order[S, T](work: Callable[[S], T], items: Iterable[S], workers: int) -> Generator[T, None, None]:
    """Yields `work(item)` for each item, a few ahead of the consumer."""
    threads = thread_count(workers)
    with _pool(threads) as pool:
        started = (pool.submit(work, item) for item in items)
        pending = deque(itertools.islice(started, threads + 1))
        while pending:
            result = pending.popleft().result()
            pending.extend(itertools.islice(started, 1))
            yield result


def chained[T](streams: Iterable[Iterator[T]], workers: int, sip: int = 16, head_start: int = 256) -> Iterator[T]:
    """Yields the items of one stream after another, while threads read ahead in it and in the next few.

    They take `sip` items at a time from the stream in use, and `head_start` from each that waits.
    """
    threads = thread_count(workers)

    def take(stream: Iterator[T], count: int) -> tuple[list[T], Iterator[T] | None]:
        items = list(itertools.islice(stream, count))
        return items, stream if len(items) == count else None

    with _pool(threads) as pool:
        started = (pool.submit(take, stream, head_start if n else sip) for n, stream in enumerate(streams))
        pending: deque[Future] = deque(itertools.islice(started, threads))
        while pending:
            items, rest = pending.popleft().result()
            if rest:
                pending.appendleft(pool.submit(take, rest, sip))
            else:
                pending.extend(itertools.islice(started, 1))
            yield from items
