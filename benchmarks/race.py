"""Timing contenders in turn. One that fails loses its own cell, and nothing else."""

import functools
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

Row = tuple[str, ...]
Times = dict[str, float | None]  # None for a contender that failed
OURS = "tsr_jax"
PLAIN = "Plain"
TUNED = "Tuned"
ONNX = "ONNX Runtime"
BFLOAT16 = "Tuned, bfloat16"
PEERS = (PLAIN, TUNED, ONNX, BFLOAT16)
# A contender runs for this long, and at least this often unless that would take longer than the limit.
ENOUGH_SECONDS = 5
ENOUGH_RUNS = 5
LIMIT_SECONDS = 15
MAX_RUNS = 25


def seconds(run: Callable[[], Any]) -> float:
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def lazily(build: Callable[[], Callable[..., Any]]) -> Callable[..., Any]:
    """Builds a contender at its first call, so that a failure to build it is a failure of that contender alone."""
    built = functools.cache(build)
    return lambda *arguments: built()(*arguments)


def report_failure(name: str, error: Exception) -> None:
    print(f"{name} failed: {type(error).__name__}: {error}", file=sys.stderr, flush=True)


def _has_enough(runs: list[float]) -> bool:
    return (
        len(runs) >= MAX_RUNS or sum(runs) > LIMIT_SECONDS or (sum(runs) > ENOUGH_SECONDS and len(runs) >= ENOUGH_RUNS)
    )


def race(contenders: Mapping[str, Callable[[], Any]], check: Callable[[str, Any], None] | None = None) -> Times:
    """Each contender's median over runs taken in turn. `check(name, output)` may raise on a warm-up's output."""
    times: dict[str, list[float]] = {}
    for name, run in contenders.items():
        try:
            output = run()
            if check:
                check(name, output)
            times[name] = []
        except Exception as error:
            report_failure(name, error)
    while unfinished := [name for name, runs in times.items() if not _has_enough(runs)]:
        for name in unfinished:
            # PyTorch's threads spin for a moment after their work.
            time.sleep(0.02)
            try:
                times[name].append(seconds(contenders[name]))
            except Exception as error:
                report_failure(name, error)
                del times[name]
    return {name: statistics.median(times[name]) if name in times else None for name in contenders}


def fastest[K](contenders: Mapping[K, Callable[[], Any]]) -> K:
    """The quickest of several ways to run one peer. A way that fails is passed over."""
    times = {}
    for way, run in contenders.items():
        try:
            times[way] = min(seconds(run) for _ in range(4))
        except Exception as error:
            report_failure(str(way), error)
    return min(times, key=times.__getitem__)


def compared(work: str, times: Times) -> Row:
    ours = times[OURS]

    def cell(name: str) -> str:
        if name not in times:
            return ""
        taken = times[name]
        if taken is None:
            return "failed"
        shown = f"{taken:.3g} s" if taken >= 0.1 else f"{1000 * taken:.3g} ms"
        return shown if name == OURS or ours is None else f"{shown}, **{taken / ours:.2f}x**"

    return work, *map(cell, (OURS, *PEERS))
