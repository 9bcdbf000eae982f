"""Running the frozen extractor over a stream of frames, in chunks of one size so that memory stays flat."""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsr_jax.models.base_model import BaseModel, Pack, Variables
from tsr_jax.parallel import thread_count
from tsr_jax.runtime import COMPILER_OPTIONS


@functools.partial(jax.jit, static_argnums=0, compiler_options=COMPILER_OPTIONS)
def _extract(base_model: BaseModel, variables: Variables, frames: Array, real: int | None = None) -> Any:
    """The (frames, c) features. If only the first few frames are `real`, the others' rows mean nothing."""
    mask = jnp.arange(len(frames)) < (len(frames) if real is None else real)
    return base_model.apply(variables, [Pack(frames, mask)], train=False, method="extract")


def chunk_size(frame: np.ndarray) -> int:
    """Small on a CPU, where filler is not free, and a short clip should give each core a chunk."""
    if jax.default_backend() != "cpu":
        return 32
    height, width, _ = frame.shape
    return min(max(8 * 224**2 // (height * width), 8), 32)


@functools.cache
def _cores() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count(0), "extractor")


def as_chunk(frames: list[np.ndarray]) -> np.ndarray:
    """At most a chunk of (H, W, 3) frames as one array, filled up with the last."""
    filler = [frames[-1]] * (chunk_size(frames[0]) - len(frames))
    return np.stack(frames + filler)


@dataclass
class _Chunk:
    rows: list[np.ndarray] = field(default_factory=list)  # each frame's (c,) features, once they have arrived


class PendingFeature(NamedTuple):
    """Stands for one frame's features while the extractor works on them."""

    chunk: _Chunk
    row: int

    @property
    def has_arrived(self) -> bool:
        return bool(self.chunk.rows)


class Extraction:
    """Takes frames one by one, and extracts them in the background.

    Chunks run across clips, so many short clips cost no more filler than one long one.
    """

    def __init__(self, base_model: BaseModel, variables: Variables):
        self._extract = functools.partial(_extract, base_model, variables)
        self._is_on_cpu = jax.default_backend() == "cpu"
        self._most_running = thread_count(0) + 1 if self._is_on_cpu else 2
        self._filling = _Chunk()
        self._frames: list[np.ndarray] = []  # of the chunk that is filling
        self._running: deque[tuple[_Chunk, Callable[[], np.ndarray]]] = deque()  # each with a way to wait for it

    def add(self, frame: np.ndarray) -> PendingFeature:
        """Takes an (H, W, 3) frame. It waits only if the extractor has fallen a few chunks behind."""
        pending = PendingFeature(self._filling, len(self._frames))
        self._frames.append(frame)
        if len(self._frames) == chunk_size(frame):
            self.flush()
            if len(self._running) > self._most_running:
                self._receive_oldest()
        return pending

    def flush(self) -> None:
        """Starts on the frames that it holds, however few."""
        if self._frames:
            self._running.append((self._filling, self._start(self._frames)))
            self._filling = _Chunk()
            self._frames = []

    def collect(self, pending: Sequence[PendingFeature]) -> np.ndarray:
        """Waits for these features, and gives them as (frames, c)."""
        if any(chunk is self._filling for chunk, _ in pending):
            self.flush()
        while not all(feature.has_arrived for feature in reversed(pending)):
            self._receive_oldest()
        return np.array([chunk.rows[row] for chunk, row in pending])

    def extract(self, frames: Iterable[np.ndarray]) -> np.ndarray:
        """The (frames, c) features of (H, W, 3) frames."""
        return self.collect([self.add(frame) for frame in frames])

    def _start(self, frames: list[np.ndarray]) -> Callable[[], np.ndarray]:
        """Starts on one chunk, and gives a function that waits for its features."""
        extract = functools.partial(self._extract, as_chunk(frames), len(frames))
        if not self._is_on_cpu:
            return functools.partial(np.asarray, extract())
        # XLA would share each small operation among the cores, which gains far less than a chunk for each core.
        return _cores().submit(lambda: np.asarray(extract())).result

    def _receive_oldest(self) -> None:
        chunk, wait = self._running.popleft()
        chunk.rows = list(wait())
