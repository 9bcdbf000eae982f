"""Timing contenders in turn."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

K = TypeVar("K")
Row = tuple[str, ...]
SECONDS_EACH, MAX_RUNS = 4, 25


def seconds(run: Callable[[], Any]) -> float:
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def race(contenders: Mapping[K, Callable[[], Any]], check: Callable[[dict[K, Any]], None]) -> dict[K, float]:
    """Checks the outputs of a warm-up, then gives each contender's median over runs taken in turn."""
    check({name: run() for name, run in contenders.items()})
    times: dict[K, list[float]] = {name: [] for name in contenders}
    for _ in range(MAX_RUNS):
        for name, run in contenders.items():
            # PyTorch's threads spin for a moment after their work.
            time.sleep(0.02)
            times[name].append(seconds(run))
        if sum(map(sum, times.values())) > SECONDS_EACH * len(contenders):
            break
    return {name: statistics.median(runs) for name, runs in times.items()}


def fastest(contenders: Mapping[K, Callable[[], Any]]) -> K:
    times = {name: min(seconds(run) for _ in range(3)) for name, run in contenders.items()}
    return min(times, key=times.__getitem__)


def compared(work: str, ours: float, plain: float, tuned: float, tuning: object, onnx: float | None = None) -> Row:
    def shown(value: float) -> str:
        return f"{value:.3g} s" if value >= 0.1 else f"{1000 * value:.3g} ms"

    peers = [f"{shown(peer)}, **{peer / ours:.2f}x**" if peer else "" for peer in (plain, tuned, onnx)]
    return work, shown(ours), *peers, str(tuning)
