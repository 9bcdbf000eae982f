"""Opening a video file, and reading its packets with a check that it is whole."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av

from tsr_jax.errors import InputError


@contextlib.contextmanager
def open_video(path: Path) -> Iterator[tuple[Any, Any]]:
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


def nominal_rate(stream: Any) -> float:
    return float(stream.guessed_rate or stream.average_rate or 25)


def packets(path: Path, container: Any, stream: Any) -> Iterator[Any]:
    """The stream's packets, then an error if the file stops short of the length that its header gives."""
    start, end = clock_origin(container), 0.0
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
    if timed and end < declared - max(0.15, 1.5 / nominal_rate(stream)):
        raise InputError(f"{path}: the video is truncated: it stops at {end:.2f} s of {declared:.2f} s")


def clock_origin(container: Any) -> float:
    """Where a player's clock reads zero: at the first picture or the first sound."""
    return float((container.start_time or 0) / av.time_base)


def stated_seconds(path: Path) -> float | None:
    """The length that a file's header gives, if any."""
    if path.is_dir():
        return None
    with open_video(path) as (container, _):
        return container.duration and container.duration / av.time_base
