"""Reading a video file or a folder of frames at a model's frame rate."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from tsr_jax.data.clips import Source
from tsr_jax.data.frame_folder import list_frames, read_image
from tsr_jax.data.preprocess import Preprocessing
from tsr_jax.errors import InputError

# Calling it gives the stored square, so a frame that is skipped is never converted or resized.
LazyFrame = Callable[[], np.ndarray]
Timed = Iterator[tuple[float, LazyFrame]]  # each frame with the time at which it ends


class Timing(NamedTuple):
    fps: float
    seconds: float


def read_frames(source: Source, preprocessing: Preprocessing) -> Iterator[LazyFrame]:
    """Frame k is the picture on show k / fps seconds after the first."""
    read = _folder_frames if source.path.is_dir() else _video_frames
    return _resample(read(source, preprocessing), preprocessing.fps)


def probe(source: Source) -> Timing:
    """Checks that a source opens, decodes and is whole, at a small part of the cost of decoding it."""
    if source.path.is_dir():
        frames = list_frames(source)
        read_image(frames[0])
        return Timing(source.folder_fps, len(frames) / source.folder_fps)
    with _open(source.path) as (container, stream):
        decoded, times = False, []
        for packet in _packets(source.path, container, stream):
            decoded = decoded or bool(packet.decode())
            if packet.size:
                times.append(packet.pts)
        if not decoded:
            raise InputError(f"{source.path}: holds no frame that can be decoded")
        rate = _nominal_rate(stream)
        known = [time for time in times if time is not None]
        seconds = float((max(known) - min(known)) * stream.time_base) + 1 / rate if known else len(times) / rate
        return Timing(rate, seconds)


def _resample(frames: Iterable[tuple[float, LazyFrame]], fps: float) -> Iterator[LazyFrame]:
    tick = 0
    for end, frame in frames:
        # Looking a quarter of a frame late keeps rounded timestamps from doubling or dropping frames.
        while tick == 0 or (tick + 0.25) / fps < end:
            yield frame
            tick += 1


def _folder_frames(source: Source, preprocessing: Preprocessing) -> Timed:
    def square(path: str) -> np.ndarray:
        return preprocessing.square(read_image(path))

    for number, path in enumerate(list_frames(source), start=1):
        yield number / (source.folder_fps or preprocessing.fps), functools.partial(square, path)


def _video_frames(source: Source, preprocessing: Preprocessing) -> Timed:
    with _open(source.path) as (container, stream):
        period, aspect = 1 / _nominal_rate(stream), float(stream.sample_aspect_ratio or 1)
        reformatter, stream.codec_context.thread_type = VideoReformatter(), "AUTO"

        def square(frame: av.VideoFrame) -> np.ndarray:
            turns = round(frame.rotation / 90)
            picture = np.rot90(reformatter.reformat(frame, format="rgb24").to_ndarray(), turns)
            return preprocessing.square(picture, 1 / aspect if turns % 2 else aspect)

        shown, first_time, time = None, 0.0, -period
        for frame in (frame for packet in _packets(source.path, container, stream) for frame in packet.decode()):
            if frame.is_corrupt:
                raise InputError(f"{source.path}: the video is damaged after {max(time, 0):.2f} s")
            if shown is None:
                first_time = frame.time or 0.0
            # AVI numbers frames in decoding order, and a raw stream does not number them.
            stamp = None if frame.time is None else frame.time - first_time
            time = time + period if stamp is None or container.format.name == "avi" else stamp
            if shown is not None:
                yield time, shown
            shown = functools.partial(square, frame)
        if shown is None:
            raise InputError(f"{source.path}: holds no frame that can be decoded")
        yield time + period, shown


@contextlib.contextmanager
def _open(path: Path) -> Iterator[tuple[Any, Any]]:
    if not path.is_file():
        raise InputError(f"{path}: no such file or folder")
    try:
        # With a file object, neither the name nor a playlist inside can make FFmpeg open a URL.
        with path.open("rb") as file, av.open(file, "r", options={"protocol_whitelist": "file"}) as container:
            if not container.streams.video:
                raise InputError(f"{path}: holds no video stream")
            yield container, container.streams.best("video")
    except (av.FFmpegError, OSError) as error:
        raise InputError(f"{path}: cannot be decoded as a video ({error.strerror})") from error


def _nominal_rate(stream: Any) -> float:
    return float(stream.guessed_rate or stream.average_rate or 25)


def _packets(path: Path, container: Any, stream: Any) -> Iterator[Any]:
    """The stream's packets, then an error if the file stops short of the length that its header gives."""
    start, end = (container.start_time or 0) / av.time_base, 0.0
    declared = (container.duration or 0) / av.time_base
    if container.format.name == "avi":
        # FFmpeg scales the duration of a truncated AVI down to fit the file.
        declared = max(declared, float(stream.frames * stream.time_base))
    timed = False
    for packet in container.demux():
        if packet.is_corrupt:
            raise InputError(f"{path}: the video is truncated or damaged after {end:.2f} s")
        stamp = packet.dts if packet.pts is None else packet.pts
        if stamp is not None:
            timed, end = True, max(end, float((stamp + (packet.duration or 0)) * packet.time_base) - min(start, 0))
        if packet.stream.index == stream.index:
            yield packet
    if timed and end < declared - max(0.15, 1.5 / _nominal_rate(stream)):
        raise InputError(f"{path}: the video is truncated: it stops at {end:.2f} s of {declared:.2f} s")
