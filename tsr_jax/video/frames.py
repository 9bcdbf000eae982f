"""Reading a video file or a folder of frames as the squares that a model sees, and checking one beforehand."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tsr_jax.video.pictures import LazyPicture, read_picture_stretches, read_pictures
from tsr_jax.video.preprocess import Preprocessing
from tsr_jax.video.reframing import Reframer
from tsr_jax.video.source import Source

# Calling it gives the stored square, so a frame that is skipped is never converted or resized.
LazyFrame = Callable[[], np.ndarray]


def read_frames(source: Source, preprocessing: Preprocessing, announce: bool = False) -> Iterator[LazyFrame]:
    """The frames of the source's stretch. With `announce`, any reframing is logged."""
    reframer = Reframer([source], preprocessing.framing, preprocessing.fps, announce)
    for picture in read_pictures(source, preprocessing.fps):
        yield functools.partial(_square, preprocessing, reframer, source, picture)


def read_stretches[T](
    sources: Sequence[Source], preprocessing: Preprocessing, keep: Callable[[int, LazyFrame], T], announce: bool = False
) -> Iterator[list[T]]:
    """`keep(index, frame)` for each frame of each source. They are stretches of one video, in order of start."""
    reframer = Reframer(sources, preprocessing.framing, preprocessing.fps, announce)

    def keep_square(source: Source, index: int, picture: LazyPicture) -> T:
        return keep(index, functools.partial(_square, preprocessing, reframer, source, picture))

    return read_picture_stretches(sources, preprocessing.fps, keep_square)


def _square(preprocessing: Preprocessing, reframer: Reframer, source: Source, picture: LazyPicture) -> np.ndarray:
    return preprocessing.square(*reframer.frame(source, picture()))
