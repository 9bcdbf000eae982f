"""Running the frozen extractor over a stream of frames, in chunks of one size so that memory stays flat."""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax import Array

from tsr_jax.models.base_model import BaseModel, Pack, Variables
from tsr_jax.parallel import thread_count
from tsr_jax.runtime import COMPILER_OPTIONS


@functools.partial(jax.jit, static_argnums=0, compiler_options=COMPILER_OPTIONS)
def _extract(base_model: BaseModel, variables: Variables, frames: Array) -> Any:
    return base_model.apply(variables, [Pack(frames, np.ones(len(frames), bool))], train=False, method="extract")


def chunk_size(frame: np.ndarray) -> int:
    """Small on a CPU, where filler costs as much as real frames, and a short clip should give each core a chunk."""
    if jax.default_backend() != "cpu":
        return 32
    return int(np.clip(8 * 224**2 // frame[..., 0].size, 8, 32))


@functools.cache
def _cores() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count(0), "extractor")


def _start(base_model: BaseModel, variables: Variables, frames: list[np.ndarray]) -> Callable[[], np.ndarray]:
    """Starts on one chunk, and gives a function that waits for its features."""
    chunk = as_chunk(frames)
    if jax.default_backend() != "cpu":
        return functools.partial(np.asarray, _extract(base_model, variables, chunk))
    # XLA would share each small operation among the cores, which gains far less than a chunk for each core.
    return _cores().submit(lambda: np.asarray(_extract(base_model, variables, chunk))).result


def as_chunk(frames: list[np.ndarray]) -> np.ndarray:
    """At most a chunk of (H, W, 3) frames as one array, filled up with the last."""
    return np.stack(frames + frames[-1:] * (chunk_size(frames[0]) - len(frames)))


def extract_stream[Mark](
    base_model: BaseModel, variables: Variables, stream: Iterable[np.ndarray | Mark]
) -> Iterator[tuple[Mark, np.ndarray]]:
    """Yields each mark in a stream of (H, W, 3) frames, with the (frames, c) features since the mark before.

    Chunks run across marks, so many short clips cost no more filler than one long one.
    """
    frames: list[np.ndarray] = []
    size = 0
    marks: deque[tuple[Mark, int]] = deque()  # each with its number of frames
    unmarked = 0
    running: deque[Callable[[], np.ndarray]] = deque()
    ahead = thread_count(0) + 1 if jax.default_backend() == "cpu" else 2
    rows: list[np.ndarray] = []

    def finished(in_flight: int) -> Iterator[tuple[Mark, np.ndarray]]:
        while len(running) > in_flight:
            rows.extend(running.popleft()())
        while marks and marks[0][1] <= len(rows):
            mark, count = marks.popleft()
            yield mark, np.array(rows[:count])
            del rows[:count]

    for item in stream:
        if not isinstance(item, np.ndarray):
            marks.append((item, unmarked))
            unmarked = 0
            continue
        frames.append(item)
        unmarked = unmarked + 1
        size = size or chunk_size(item)
        if len(frames) == size:
            running.append(_start(base_model, variables, frames))
            frames.clear()
            # The device works on these while the next chunk is gathered.
            yield from finished(in_flight=ahead)
    if frames:
        running.append(_start(base_model, variables, frames))
    yield from finished(in_flight=0)
