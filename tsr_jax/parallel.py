"""Ordered work on several threads, in bounded memory."""

import contextlib
import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple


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


class _Taken[T](NamedTuple):
    items: list[T]
    has_ended: bool
    error: Exception | None = None  # what the stream raised after these items


def _take[T](stream: Iterator[T], count: int) -> _Taken[T]:
    items: list[T] = []
    try:
        items.extend(itertools.islice(stream, count))
    except Exception as error:
        return _Taken(items, has_ended=True, error=error)
    return _Taken(items, has_ended=len(items) < count)


def read_ahead[T](streams: Iterable[Iterator[T]], workers: int, sip: int, head_start: int) -> Iterator[Iterator[T]]:
    """Yields the same streams, while threads read ahead in the one in use and in the next few.

    They take `sip` items at a time from the stream in use, and `head_start` from each that waits. A stream raises its
    error in the consumer's thread, after the items that came before it. Be done with one before asking for the next.
    """
    threads = thread_count(workers)

    def follow(stream: Iterator[T], taking: Future[_Taken[T]]) -> Iterator[T]:
        while True:
            taken = taking.result()
            if not taken.has_ended:
                taking = pool.submit(_take, stream, sip)
            yield from taken.items
            if taken.error:
                raise taken.error
            if taken.has_ended:
                return

    def start(number: int, stream: Iterator[T]) -> Iterator[T]:
        return follow(stream, pool.submit(_take, stream, sip if number == 0 else head_start))

    with _pool(threads) as pool:
        started = itertools.starmap(start, enumerate(streams))
        pending = deque(itertools.islice(started, threads + 1))
        while pending:
            yield pending.popleft()
            pending.extend(itertools.islice(started, 1))
