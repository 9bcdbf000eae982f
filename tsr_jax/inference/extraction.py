"""Running the frozen extractor over a stream of frames, in chunks of one size so that memory stays flat."""

import functools
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

from tsr_jax.models.backbone import Backbone, Pack, Variables

Mark = TypeVar("Mark")


@functools.partial(jax.jit, static_argnums=0)
def _extract(backbone: Backbone, variables: Variables, frames: Array) -> Any:
    return backbone.apply(variables, [Pack(frames, np.ones(len(frames), bool))], train=False, method="extract")


def chunk_size(frame: np.ndarray) -> int:
    """Small on a CPU, where a chunk should fit the cache and filler costs as much as real frames."""
    return int(np.clip(4 * 224**2 // frame[..., 0].size, 4, 32)) if jax.default_backend() == "cpu" else 32


def as_chunk(frames: list[np.ndarray]) -> np.ndarray:
    """At most a chunk of (H, W, 3) frames as one array, filled up with the last."""
    return np.stack(frames + frames[-1:] * (chunk_size(frames[0]) - len(frames)))


def extract_stream(
    backbone: Backbone, variables: Variables, stream: Iterable[np.ndarray | Mark]
) -> Iterator[tuple[Mark, np.ndarray]]:
    """Yields each mark in a stream of (H, W, 3) frames, with the (frames, c) features since the mark before.

    Chunks run across marks, so many short clips cost no more filler than one long one.
    """
    frames: list[np.ndarray] = []
    size = 0
    marks: deque[tuple[Mark, int]] = deque()  # each with its number of frames
    unmarked = 0
    running: deque[Array] = deque()
    rows: list[np.ndarray] = []

    def finished(in_flight: int) -> Iterator[tuple[Mark, np.ndarray]]:
        while len(running) > in_flight:
            rows.extend(np.asarray(running.popleft()))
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
        unmarked, size = unmarked + 1, size or chunk_size(item)
        if len(frames) == size:
            running.append(_extract(backbone, variables, as_chunk(frames)))
            frames.clear()
            # The device works on these while the next chunk is gathered.
            yield from finished(in_flight=2)
    if frames:
        running.append(_extract(backbone, variables, as_chunk(frames)))
    yield from finished(in_flight=0)
