"""Reading a video file or a folder of frames at a model's frame rate."""

import functools
import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from tsr_jax.data.clips import Crop, Source
from tsr_jax.data.container import clock_origin, nominal_rate, open_video, packets
from tsr_jax.data.frame_folder import list_frames, read_image
from tsr_jax.data.preprocess import Preprocessing
from tsr_jax.errors import InputError

# Calling it gives the stored square, so a frame that is skipped is never converted or resized.
LazyFrame = Callable[[], np.ndarray]
Uncut = Callable[[Crop | None], np.ndarray]  # the same, once it is given a crop
Timed = Iterator[tuple[float, Uncut]]  # each frame with the time at which it ends
T = TypeVar("T")
# Annotations often run a little past the last frame.
END_TOLERANCE_SECONDS = 0.5


class Outline(NamedTuple):
    fps: float
    seconds: float
    width: int  # of the upright picture
    height: int


def read_frames(source: Source, preprocessing: Preprocessing) -> Iterator[LazyFrame]:
    """Frame k of a video is the picture on show k / fps seconds into it. This gives those of the source's stretch."""
    first, stop = source.frame_range(preprocessing.fps)
    count = 0
    for count, frame in enumerate(itertools.islice(_all_frames(source, preprocessing), stop), start=1):
        if count > first:
            yield functools.partial(frame, source.crop)
    check_stretch(source, count / preprocessing.fps, count > first)


def read_stretches(
    sources: Sequence[Source], preprocessing: Preprocessing, keep: Callable[[int, LazyFrame], T]
) -> Iterator[list[T]]:
    """`keep(index, frame)` for each frame of each source. They come in order of start, from one pass over one video."""
    waiting = deque((source, *source.frame_range(preprocessing.fps)) for source in sources)
    begun: deque[tuple[Source, float, list[T]]] = deque()
    tick = 0
    for tick, frame in enumerate(_all_frames(sources[0], preprocessing)):
        while waiting and waiting[0][1] <= tick:
            source, _, stop = waiting.popleft()
            begun.append((source, stop or math.inf, []))
        for source, until, kept in begun:
            if tick < until:
                kept.append(keep(len(kept), functools.partial(frame, source.crop)))
        while begun and begun[0][1] <= tick + 1:
            yield begun.popleft()[2]
        if not begun and not waiting:
            return
    for source, _, kept in [*begun, *((source, 0, []) for source, *_ in waiting)]:
        check_stretch(source, (tick + 1) / preprocessing.fps, bool(kept))
        yield kept


def check_stretch(source: Source, seconds: float, has_frames: bool) -> None:
    if not has_frames or (source.end or 0) > seconds + END_TOLERANCE_SECONDS:
        edge = f"ends at {source.end:g}" if has_frames else f"starts at {source.start:g}"
        raise InputError(f"{source.path}: the clip {edge} s, but the video lasts {seconds:.2f} s")


def check_crop(path: Path, crop: Crop | None, width: int, height: int) -> None:
    if crop and (crop[0] + crop[2] > width or crop[1] + crop[3] > height):
        raise InputError(f"{path}: the crop {','.join(map(str, crop))} reaches past the {width}x{height} picture")


def probe(source: Source) -> Outline:
    """Checks that a whole video opens, decodes and is not cut short, at a small part of the cost of decoding it."""
    if source.path.is_dir():
        frames = list_frames(source)
        height, width, _ = read_image(frames[0]).shape
        return Outline(source.folder_fps, len(frames) / source.folder_fps, width, height)
    with open_video(source.path) as (container, stream):
        decoded: list[Any] = []
        times = []
        for packet in packets(source.path, container, stream):
            decoded = decoded or packet.decode()
            if packet.size:
                times.append(packet.pts)
        if not decoded:
            raise InputError(f"{source.path}: holds no frame that can be decoded")
        rate, known = nominal_rate(stream), [time for time in times if time is not None]
        last = float(max(known) * stream.time_base) - clock_origin(container) if known else (len(times) - 1) / rate
        size = (decoded[0].width, decoded[0].height)
        return Outline(rate, last + 1 / rate, *(size[::-1] if round(decoded[0].rotation / 90) % 2 else size))


def _all_frames(source: Source, preprocessing: Preprocessing) -> Iterator[Uncut]:
    read = _folder_frames if source.path.is_dir() else _video_frames
    return _resample(read(source, preprocessing), preprocessing.fps)


def _cut(path: Path, picture: np.ndarray, crop: Crop | None) -> np.ndarray:
    check_crop(path, crop, picture.shape[1], picture.shape[0])
    return picture[crop[1] : crop[1] + crop[3], crop[0] : crop[0] + crop[2]] if crop else picture


def _resample(frames: Timed, fps: float) -> Iterator[Uncut]:
    tick = 0
    for end, frame in frames:
        # Looking a quarter of a frame late keeps rounded timestamps from doubling or dropping frames.
        while tick == 0 or (tick + 0.25) / fps < end:
            yield frame
            tick += 1


def _folder_frames(source: Source, preprocessing: Preprocessing) -> Timed:
    def square(path: str, crop: Crop | None) -> np.ndarray:
        return preprocessing.square(_cut(Path(path), read_image(path), crop))

    for number, path in enumerate(list_frames(source), start=1):
        yield number / (source.folder_fps or preprocessing.fps), functools.partial(square, path)


def _video_frames(source: Source, preprocessing: Preprocessing) -> Timed:
    with open_video(source.path) as (container, stream):
        period, aspect = 1 / nominal_rate(stream), float(stream.sample_aspect_ratio or 1)
        reformatter, stream.codec_context.thread_type = VideoReformatter(), "AUTO"

        def square(frame: av.VideoFrame, crop: Crop | None) -> np.ndarray:
            turns = round(frame.rotation / 90)
            picture = np.rot90(reformatter.reformat(frame, format="rgb24").to_ndarray(), turns)
            return preprocessing.square(_cut(source.path, picture, crop), 1 / aspect if turns % 2 else aspect)

        shown, origin, time = None, clock_origin(container), -period
        for frame in (frame for packet in packets(source.path, container, stream) for frame in packet.decode()):
            if frame.is_corrupt:
                raise InputError(f"{source.path}: the video is damaged after {max(time, 0):.2f} s")
            # AVI numbers frames in decoding order, and a raw stream does not number them.
            stamp = None if frame.time is None else frame.time - origin
            time = time + period if stamp is None or container.format.name == "avi" else stamp
            if shown is not None:
                yield time, shown
            shown = functools.partial(square, frame)
        if shown is None:
            raise InputError(f"{source.path}: holds no frame that can be decoded")
        yield time + period, shown
