"""Finding where a signer moves: in training clips, to record their framing, and in a video of another shape."""

import contextlib
import itertools
import math
from collections.abc import Sequence

import cv2
import numpy as np

from tsr_jax.errors import InputError
from tsr_jax.parallel import in_order
from tsr_jax.progress import log
from tsr_jax.video.framing import WHOLE, Box, Framing, same_shape
from tsr_jax.video.motion import MOVE_LEVELS, MOVE_SECONDS
from tsr_jax.video.pictures import LazyPicture, Picture, read_picture_stretches
from tsr_jax.video.source import Source

SHORT_SIDE_CELLS = 32
# The reach is measured on this many clips, and gets this much room on each side for the movements of the others.
REACH_CLIPS = 16
REACH_ROOM = 0.05


class _Movement:
    """The cells of a coarse grid that change at any time, among the pictures that it is shown."""

    def __init__(self, first: Picture):
        height, width, _ = first.pixels.shape
        self._cell_pixels = min(height, width) / min(height, width, SHORT_SIDE_CELLS)
        self._grid = (round(width / self._cell_pixels), round(height / self._cell_pixels))
        self._before = self._cells(first)
        self._moved = np.zeros(self._before.shape[:2], bool)

    def _cells(self, picture: Picture) -> np.ndarray:
        # Some tens of pixels to a cell average away the noise, at a small part of the cost of all of them.
        step = max(int(self._cell_pixels) // 6, 1)
        sample = cv2.resize(picture.pixels, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_NEAREST)
        return cv2.resize(sample, self._grid, interpolation=cv2.INTER_AREA)

    def see(self, picture: Picture) -> None:
        now = self._cells(picture)
        self._moved |= cv2.absdiff(self._before, now).max(axis=2) >= MOVE_LEVELS
        self._before = now

    def box(self) -> Box | None:
        """The box through the middles of the outermost cells that moved."""
        if not self._moved.any():
            return None
        middles = (np.argwhere(self._moved)[:, ::-1] + 0.5) / self._grid
        return Box(*middles.min(axis=0).tolist(), *middles.max(axis=0).tolist())


def moving_boxes(sources: Sequence[Source], fps: float) -> dict[Source, Box | None]:
    """Where anything moves in each stretch of one video. They come in order of start."""
    gap = max(round(MOVE_SECONDS * fps), 1)
    movements: dict[Source, _Movement] = {}

    def look(source: Source, index: int, picture: LazyPicture) -> None:
        if source not in movements:
            movements[source] = _Movement(picture(None))
        elif index % gap == 0:
            movements[source].see(picture(None))

    # A fault is reported by the pass that reads the frames, at the stretch that has it.
    with contextlib.suppress(InputError):
        for _ in read_picture_stretches(list(dict.fromkeys(sources)), fps, look):
            pass
    return {source: movement.box() for source, movement in movements.items()}


def measure_framing(clips: Sequence[tuple[Source, float]], fps: float, workers: int) -> Framing:
    """The framing of the commonest shape among training clips, each given with its aspect."""
    aspects = [aspect for _, aspect in clips]
    shapes = sorted({round(aspect, 3) for aspect in aspects})
    commonest = max(shapes, key=lambda shape: sum(same_shape(shape, aspect) for aspect in aspects))
    alike = [source for source, aspect in clips if same_shape(commonest, aspect)]
    # Stretches near the start of their videos need the least decoding.
    earliest = sorted(alike, key=lambda source: source.start)[:REACH_CLIPS]
    sample = sorted(earliest, key=lambda source: source.path)
    videos = [list(stretches) for _, stretches in itertools.groupby(sample, key=lambda source: source.path)]
    found = in_order(lambda stretches: moving_boxes(stretches, fps), videos, workers)
    boxes = [box for by_source in found for box in by_source.values() if box]
    if not boxes:
        return Framing(commonest, WHOLE)
    start = np.min([box.start for box in boxes], axis=0) - REACH_ROOM
    stop = np.max([box.stop for box in boxes], axis=0) + REACH_ROOM
    edges = np.concatenate([start, stop]).clip(0, 1).round(2)
    return Framing(commonest, Box(*edges.tolist()))


class Reframer:
    """Brings the stretches of one video to a framing. For any of another shape, it first looks through the video."""

    def __init__(self, sources: Sequence[Source], framing: Framing | None, fps: float, announce: bool):
        self._sources = sources
        self._framing = framing
        self._fps = fps
        self._announce = announce
        self._moving: dict[Source, Box | None] | None = None
        self._windows: dict[Source, Box | None] = {}

    def frame(self, source: Source, picture: Picture) -> Picture:
        """All of a source's pictures get the window that is chosen at its first."""
        if source not in self._windows:
            self._windows[source] = self._choose(source, picture)
        window = self._windows[source]
        return picture._replace(pixels=window.cut(picture.pixels)) if window else picture

    def _choose(self, source: Source, picture: Picture) -> Box | None:
        if not (self._framing and source.reframe) or same_shape(self._framing.aspect, picture.aspect):
            return None
        if self._moving is None:
            self._moving = moving_boxes(self._sources, self._fps)
        window = self._framing.window(picture.aspect, self._moving.get(source))
        if self._announce:
            log.warning(_describe(source, picture, self._framing, window))
        return window


def _describe(source: Source, picture: Picture, framing: Framing, window: Box) -> str:
    left, top, width, height = window.in_pixels(picture.pixels)
    if source.crop:
        left += source.crop[0]
        top += source.crop[1]
    if math.isclose(window.size.min(), 1):
        action = "As there is movement all across it, the whole picture is read, padded with black"
    else:
        action = f"Reading the {width}x{height} pixels from ({left}, {top}), which hold all that moves"
        if window.size.max() > 1:
            action += ", padded with black"
    where = f"{source.path} from {source.start:g} s" if source.start else source.path
    return (
        f"{where}: its shape is {picture.aspect:.2f}:1, and the model was trained on {framing.aspect:.2f}:1. {action}."
    )
