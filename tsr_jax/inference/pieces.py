"""Streams for `extract_stream`: the frames that the extractor sees, and marks that say where they lie."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from tsr_jax.data.clips import Source
from tsr_jax.data.preprocess import Preprocessing
from tsr_jax.data.video import LazyFrame, read_frames, read_stretches
from tsr_jax.errors import InputError

MAX_HOURS = 24
# The signer moves if, over this long, any cell of a thumbnail changes by this many grey levels.
MOVE_SECONDS, MOVE_LEVELS, THUMBNAIL_SIDE = 0.1, 16, 24


class Piece(NamedTuple):
    """Marks the frames since the piece before. All numbers count frames from the source's start."""

    positions: list[int]
    moves: list[tuple[int, int]]  # pairs of frames between which the signer moved
    stop: int
    last: bool


def read_pieces(
    source: Source, preprocessing: Preprocessing, factor: int, size: int
) -> Iterator[np.ndarray | Piece | InputError]:
    """One frame in `factor`, with a piece after each `size` frames. A fault ends the stream."""
    positions: list[int] = []
    moves: list[tuple[int, int]] = []
    looked, before = 0, None
    try:
        for index, frame in enumerate(read_frames(source, preprocessing)):
            if index > MAX_HOURS * 3600 * preprocessing.fps:
                raise InputError(f"{source.path}: longer than the limit of {MAX_HOURS} hours")
            if index and index % size == 0:
                yield Piece(positions, moves, index, last=False)
                positions, moves = [], []
            if index % factor:
                continue
            yield (picture := preprocessing.crop(frame()))
            positions.append(index)
            if before is None or index - looked >= MOVE_SECONDS * preprocessing.fps:
                thumbnail = cv2.resize(picture, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
                if before is not None and cv2.norm(thumbnail, before, cv2.NORM_INF) >= MOVE_LEVELS:
                    moves.append((looked, index))
                looked, before = index, thumbnail
        yield Piece(positions, moves, index + 1, last=True)
    except (InputError, OSError) as error:
        yield _as_input_error(error)


def read_whole(
    sources: Sequence[Source], preprocessing: Preprocessing, factor: int, limit: int
) -> Iterator[np.ndarray | int | InputError]:
    """For each stretch of one video, in order of start: one frame in `factor`, then its number of frames or a fault."""

    def keep(index: int, frame: LazyFrame) -> np.ndarray | None:
        if index >= limit:
            raise InputError(
                f"{sources[0].path}: a clip is over the limit of {limit / preprocessing.fps:.0f} s. "
                "List its sentences in a manifest, with start and end"
            )
        return None if index % factor else preprocessing.crop(frame())

    done = 0
    try:
        for frames in read_stretches(sources, preprocessing, keep):
            yield from (frame for frame in frames if frame is not None)
            done += 1
            yield len(frames)
    except (InputError, OSError) as error:
        yield from [_as_input_error(error)] * (len(sources) - done)


def _as_input_error(error: InputError | OSError) -> InputError:
    return error if isinstance(error, InputError) else InputError(f"{error.filename}: {error.strerror}")
