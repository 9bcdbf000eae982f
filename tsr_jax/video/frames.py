"""Reading a video file or a folder of frames as the squares that a model sees, and checking one beforehand."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tsr_jax.video.pictures import LazyPicture, read_picture_stretches, read_pictures
from tsr_jax.video.preprocess import Preprocessing
from tsr_jax.video.reframing import Reframer
from tsr_jax.video.source import Source
from tsr_jax.video.thumbnails import shrink, thumbnail_side

# Crops and windows are cut in whole pixels, which on a smaller picture would visibly shift a thumbnail.
LEAST_DECODED_SIDE = 128


class LazyFrame(NamedTuple):
    """A frame is converted and resized only if it is asked for."""

    preprocessing: Preprocessing
    reframer: Reframer
    source: Source
    picture: LazyPicture

    def __call__(self) -> np.ndarray:
        """The stored square, (size + margin, size + margin, 3) uint8."""
        return self.preprocessing.square(*self.reframer.frame(self.source, self.picture(None)))

    def thumbnail(self) -> np.ndarray:
        """That of the square's centre, made without the square. Ask for a clip's first square before any of these."""
        small = self.preprocessing.for_thumbnails()
        picture = self.picture(max(small.size, LEAST_DECODED_SIDE))
        square = small.square(*self.reframer.frame(self.source, picture))
        return shrink(small.crop(square), thumbnail_side(self.preprocessing.size))


def read_frames(source: Source, preprocessing: Preprocessing, announce: bool = False) -> Iterator[LazyFrame]:
    """The frames of the source's stretch. With `announce`, any reframing is logged."""
    reframer = Reframer([source], preprocessing.framing, preprocessing.fps, announce)
    for picture in read_pictures(source, preprocessing.fps):
        yield LazyFrame(preprocessing, reframer, source, picture)


def read_stretches[T](
    sources: Sequence[Source], preprocessing: Preprocessing, keep: Callable[[int, LazyFrame], T], announce: bool = False
) -> Iterator[list[T]]:
    """`keep(index, frame)` for each frame of each source. They are stretches of one video, in order of start."""
    reframer = Reframer(sources, preprocessing.framing, preprocessing.fps, announce)

    def keep_square(source: Source, index: int, picture: LazyPicture) -> T:
        return keep(index, LazyFrame(preprocessing, reframer, source, picture))

    return read_picture_stretches(sources, preprocessing.fps, keep_square)
