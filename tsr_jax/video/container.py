"""Opening a video file, and reading its packets on one unbroken clock, with a check that it is whole."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av

from tsr_jax.errors import InputError

# In a stream that may be joined byte by byte, a step of the clock outside these seconds starts another take.
SMALLEST_STEP = -0.1
LARGEST_STEP = 10.0
# A join breaks MPEG-TS's packet count, for which FFmpeg calls packets within this many of it corrupt.
JOIN_PACKETS = 16


@contextlib.contextmanager
def open_video(path: Path) -> Iterator[tuple[Any, Any]]:
    if not path.is_file():
        raise InputError(f"{path}: no such file or folder")
    try:
        # With a file object, neither the name nor a playlist inside can make FFmpeg open a URL.
        with path.open("rb") as file, av.open(file, "r", options={"protocol_whitelist": "file"}) as container:
            yield container, _moving_stream(path, container)
    except (av.FFmpegError, OSError) as error:
        raise InputError(f"{path}: cannot be decoded as a video ({error.strerror})") from error


def _moving_stream(path: Path, container: Any) -> Any:
    if not container.streams.video:
        raise InputError(f"{path}: holds no video stream")
    for stream in (container.streams.best("video"), *container.streams.video):
        if not stream.disposition & av.stream.Disposition.attached_pic:
            return stream
    raise InputError(f"{path}: holds no video, only a cover picture")


def nominal_rate(stream: Any) -> float:
    return float(stream.guessed_rate or stream.average_rate or 25)


class Packets:
    """A video stream's packets. Takes that were joined byte by byte, as by `cat`, follow each other in time."""

    def __init__(self, path: Path, container: Any, stream: Any):
        self._path = path
        self._container = container
        self._stream = stream
        self._is_avi = container.format.name == "avi"
        self._period = 1 / nominal_rate(stream) / stream.time_base  # in the stream's ticks
        self._shift = 0
        self._last_stamp: int | None = None
        self.is_irregular = False  # whether the clock has restarted, or an AVI has dropped frames

    def __iter__(self) -> Iterator[Any]:
        may_be_joined = self._container.format.flags & av.format.Flags.ts_discont.value
        return self._of_joined_takes() if may_be_joined else self._of_one_take()

    def frames(self) -> Iterator[tuple[float | None, av.VideoFrame]]:
        """Each frame with its time on a player's clock, which a raw stream does not have."""
        origin = clock_origin(self._container)
        is_reordered = self._is_avi and self._stream.codec_context.has_b_frames
        delay = None
        for packet in self:
            for frame in packet.decode():
                stamp = frame.pts
                if is_reordered:
                    # AVI times its packets alone. A frame is shown when it leaves the decoder, less the first's wait.
                    if delay is None:
                        delay = frame.dts
                    stamp = None if frame.dts is None else frame.dts - delay
                yield None if stamp is None else float(stamp * self._stream.time_base) - origin, frame

    def _damaged(self, seconds: float) -> InputError:
        return InputError(f"{self._path}: the video is truncated or damaged after {seconds:.2f} s")

    def _of_one_take(self) -> Iterator[Any]:
        """Ends with an error if the file stops short of the length that its header gives."""
        start = min(clock_origin(self._container), 0)
        declared = (self._container.duration or 0) / av.time_base
        if self._is_avi:
            # FFmpeg scales the duration of a truncated AVI down to fit the file.
            declared = max(declared, float(self._stream.frames * self._stream.time_base))
        end = None
        for packet in self._container.demux():
            if packet.is_corrupt:
                raise self._damaged(end or 0)
            stamp = packet.dts if packet.pts is None else packet.pts
            if stamp is not None:
                end = max(end or 0, float((stamp + (packet.duration or 0)) * packet.time_base) - start)
            if packet.stream.index != self._stream.index:
                continue
            if self._is_avi and packet.dts is not None:
                packet.pts = packet.dts
                if self._last_stamp is not None and packet.dts - self._last_stamp > 1.5 * self._period:
                    self.is_irregular = True
                self._last_stamp = packet.dts
            yield packet
        if end is not None and end < declared - max(0.15, 1.5 / nominal_rate(self._stream)):
            raise InputError(f"{self._path}: the video is truncated: it stops at {end:.2f} s of {declared:.2f} s")

    def _of_joined_takes(self) -> Iterator[Any]:
        """Such a format has no header with a length to check."""
        last_join = -JOIN_PACKETS
        damage: tuple[int, InputError] | None = None
        for number, packet in enumerate(self._container.demux(self._stream)):
            if self._continue_clock(packet):
                last_join = number
                damage = None
            if packet.is_corrupt and not damage and number >= last_join + JOIN_PACKETS:
                seconds = float((self._last_stamp or 0) * self._stream.time_base) - clock_origin(self._container)
                damage = number, self._damaged(max(seconds, 0))
            if damage and number >= damage[0] + JOIN_PACKETS:
                break
            yield packet
        if damage:
            raise damage[1]

    def _continue_clock(self, packet: Any) -> bool:
        """Moves the packet onto the first take's clock, and tells whether it starts another take."""
        starts_take = False
        if packet.dts is None:
            if self._last_stamp is not None:
                self._last_stamp += round(self._period)
        else:
            if packet.pts is not None and not self._is_step(packet.pts - packet.dts):
                # FFmpeg has guessed when a take's last frame is shown from the next take's clock.
                packet.pts = None
            if self._last_stamp is not None:
                step = packet.dts + self._shift - self._last_stamp
                if not self._is_step(step):
                    self._shift += round(self._period) - step
                    self.is_irregular = True
                    starts_take = True
            packet.dts += self._shift
            self._last_stamp = packet.dts
        if packet.pts is not None:
            packet.pts += self._shift
        return starts_take

    def _is_step(self, ticks: int) -> bool:
        """Whether two times so far apart can lie in one take."""
        return SMALLEST_STEP <= ticks * self._stream.time_base <= LARGEST_STEP


def clock_origin(container: Any) -> float:
    """Where a player's clock reads zero: at the first picture or the first sound."""
    return float((container.start_time or 0) / av.time_base)


def stated_seconds(path: Path) -> float | None:
    """The length that a file's header gives, if any."""
    if path.is_dir():
        return None
    with open_video(path) as (container, _):
        return container.duration and container.duration / av.time_base
