"""Reading a video file or a folder of frames as the squares that a model sees, and checking one beforehand."""

import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tsr_jax.data.clips import Source
from tsr_jax.data.container import Packets, clock_origin, nominal_rate, open_video
from tsr_jax.data.frame_folder import list_frames, read_image
from tsr_jax.data.orientation import orientation_of
from tsr_jax.data.pictures import LazyPicture, read_picture_stretches, read_pictures
from tsr_jax.data.preprocess import Preprocessing
from tsr_jax.data.reframing import Reframer
from tsr_jax.errors import InputError

# Calling it gives the stored square, so a frame that is skipped is never converted or resized.
LazyFrame = Callable[[], np.ndarray]


class Outline(NamedTuple):
    fps: float
    seconds: float
    width: int  # of the upright picture
    height: int
    pixel_aspect: float
    content: str = ""  # a digest of a file's encoded frames
    is_irregular: bool = False  # as in `Footage`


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


def probe(source: Source) -> Outline:
    """Checks that a whole video opens, decodes and is not cut short, at a small part of the cost of decoding it."""
    if source.path.is_dir():
        frames = list_frames(source)
        height, width, _ = read_image(frames[0]).shape
        return Outline(source.folder_fps, len(frames) / source.folder_fps, width, height, 1.0)
    with open_video(source.path) as (container, stream):
        packets = Packets(source.path, container, stream)
        decoded: list[Any] = []
        stamps = []
        content = hashlib.sha256()
        for packet in packets:
            decoded = decoded or packet.decode()
            if packet.size:
                stamps.append(packet.pts)
                content.update(packet)
        if not decoded:
            raise InputError(f"{source.path}: holds no frame that can be decoded")
        rate = nominal_rate(stream)
        if known := [stamp for stamp in stamps if stamp is not None]:
            seconds = float(max(known) * stream.time_base) - clock_origin(container) + 1 / rate
        else:
            seconds = len(stamps) / rate
        orientation = orientation_of(decoded[0])
        sides = (decoded[0].width, decoded[0].height)
        width, height = sides[::-1] if orientation.transposed else sides
        pixel_aspect = orientation.pixel_aspect(float(stream.sample_aspect_ratio or 1))
        is_irregular = packets.is_irregular or orientation.is_mirror_image
        return Outline(rate, seconds, width, height, pixel_aspect, content.hexdigest()[:20], is_irregular)
