"""Streams for `extract_stream`: the frames that the extractor sees, and marks that say where they lie."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tsr_jax.errors import InputError
from tsr_jax.inference.rest import MoveFinder
from tsr_jax.models.catalog import Method
from tsr_jax.saved.model import SavedModel
from tsr_jax.video.frames import LazyFrame, read_frames, read_stretches
from tsr_jax.video.motion import motion_of, thumbnail
from tsr_jax.video.pickers import follow_motion
from tsr_jax.video.preprocess import Preprocessing
from tsr_jax.video.source import Source

MAX_HOURS = 24


class Piece(NamedTuple):
    """Marks the frames since the piece before. All numbers count frames from the source's start."""

    positions: list[int]
    moves: list[tuple[int, int]]  # pairs of frames between which the signer moved
    stop: int
    last: bool


def kept_of(pictures: Sequence[np.ndarray] | np.ndarray, method: Method) -> list[int]:
    """The positions that a method keeps of a clip. Only `adaptive` looks at the (H, W, 3) pictures."""
    if method.name == "adaptive":
        return follow_motion(motion_of([*map(thumbnail, pictures)]), method.factor).tolist()
    return list(range(0, len(pictures), method.factor))


def read_pieces(
    source: Source, model: SavedModel, method: Method, size: int
) -> Iterator[np.ndarray | Piece | InputError]:
    """The frames kept, with a piece after each `size` frames. A fault ends the stream."""
    preprocessing = model.preprocessing
    finder = MoveFinder(preprocessing.size, preprocessing.fps, model.move_levels)
    piece = None
    stop = 0

    def kept(frames: Iterator[tuple[int, LazyFrame]]) -> Iterator[tuple[int, np.ndarray]]:
        nonlocal stop
        held = []
        for index, frame in frames:
            stop = index + 1
            if method.name == "adaptive":
                held.append((index, preprocessing.crop(frame())))
            elif index % method.factor == 0:
                yield index, preprocessing.crop(frame())
        if held:
            yield from (held[place] for place in kept_of([picture for _, picture in held], method))

    try:
        numbered = enumerate(read_frames(source, preprocessing, announce=True))
        for _, frames in itertools.groupby(numbered, lambda item: item[0] // size):
            if stop > MAX_HOURS * 3600 * preprocessing.fps:
                raise InputError(f"{source.path}: longer than the limit of {MAX_HOURS} hours")
            if piece:
                yield piece._replace(stop=stop)
            piece = Piece([], [], 0, last=False)
            for index, picture in kept(frames):
                yield picture
                piece.positions.append(index)
                finder.see(index, picture)
            piece.moves.extend(finder.take_moves())
        if piece:
            if not finder.has_compared:
                # One look at a clip cannot tell that it is still.
                piece.moves.append((0, stop - 1))
            yield piece._replace(stop=stop, last=True)
    except (InputError, OSError) as error:
        yield _as_input_error(error)


def read_whole(
    sources: Sequence[Source], preprocessing: Preprocessing, method: Method, limit: int
) -> Iterator[np.ndarray | Piece | InputError]:
    """For each stretch of one video, in order of start: the frames kept and one piece, or a fault."""

    def keep(index: int, frame: LazyFrame) -> np.ndarray:
        if index >= limit:
            raise InputError(
                f"{sources[0].path}: a clip is over the limit of {limit / preprocessing.fps:.0f} s. "
                "List its sentences in a manifest, with start and end"
            )
        needed = method.name == "adaptive" or index % method.factor == 0
        return preprocessing.crop(frame()) if needed else np.empty(0)

    done = 0
    try:
        for pictures in read_stretches(sources, preprocessing, keep, announce=True):
            positions = kept_of(pictures, method)
            yield from (pictures[position] for position in positions)
            done += 1
            yield Piece(positions, [], len(pictures), last=True)
    except (InputError, OSError) as error:
        yield from [_as_input_error(error)] * (len(sources) - done)


def _as_input_error(error: InputError | OSError) -> InputError:
    return error if isinstance(error, InputError) else InputError(f"{error.filename}: {error.strerror}")
