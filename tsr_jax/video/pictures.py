"""The upright pictures of a video file or a folder of frames, at a given rate and at their own size."""

import functools
import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from tsr_jax.errors import InputError
from tsr_jax.video.container import Packets, nominal_rate, open_video
from tsr_jax.video.frame_folder import list_frames, read_image
from tsr_jax.video.orientation import orientation_of
from tsr_jax.video.source import Crop, Source

# Annotations often run a little past the last frame.
END_TOLERANCE_SECONDS = 0.5


class Picture(NamedTuple):
    pixels: np.ndarray  # (H, W, 3) uint8 RGB
    pixel_aspect: float  # a pixel's width over its height

    @property
    def aspect(self) -> float:
        height, width, _ = self.pixels.shape
        return width * self.pixel_aspect / height


# Calling it gives the picture, so a frame that is skipped is never converted. It takes the least that the picture's
# shorter side may be scaled down to, or None for its own size.
LazyPicture = Callable[[int | None], Picture]
Uncut = Callable[[Crop | None, int | None], Picture]  # the same, once it is given a crop
Timed = Iterator[tuple[float, Uncut]]  # each frame with the time at which it ends


def read_pictures(source: Source, fps: float) -> Iterator[LazyPicture]:
    """Frame k of a video is the picture on show k / fps seconds into it. This gives those of the source's stretch."""
    first, stop = source.frame_range(fps)
    count = 0
    for count, frame in enumerate(itertools.islice(_all_frames(source, fps), stop), start=1):
        if count > first:
            yield functools.partial(frame, source.crop)
    check_stretch(source, count / fps, count > first)


@dataclass
class _Stretch[T]:
    source: Source
    first: int
    stop: int | None  # None for the end of the video
    kept: list[T] = field(default_factory=list)

    def ends_before(self, frame: int) -> bool:
        return self.stop is not None and self.stop <= frame


def read_picture_stretches[T](
    sources: Sequence[Source], fps: float, keep: Callable[[Source, int, LazyPicture], T]
) -> Iterator[list[T]]:
    """`keep(source, index, picture)` for each frame of each source.

    The sources are stretches of one video, in order of start, and are read in one pass over it.
    """
    waiting = deque(_Stretch[T](source, *source.frame_range(fps)) for source in sources)
    begun: deque[_Stretch[T]] = deque()
    tick = 0
    for tick, frame in enumerate(_all_frames(sources[0], fps)):
        while waiting and waiting[0].first <= tick:
            begun.append(waiting.popleft())
        for stretch in begun:
            if not stretch.ends_before(tick):
                picture = functools.partial(frame, stretch.source.crop)
                stretch.kept.append(keep(stretch.source, len(stretch.kept), picture))
        while begun and begun[0].ends_before(tick + 1):
            yield begun.popleft().kept
        if not begun and not waiting:
            return
    for stretch in [*begun, *waiting]:
        check_stretch(stretch.source, (tick + 1) / fps, bool(stretch.kept))
        yield stretch.kept


def check_stretch(source: Source, seconds: float, has_frames: bool) -> None:
    if not has_frames or (source.end or 0) > seconds + END_TOLERANCE_SECONDS:
        edge = f"ends at {source.end:g}" if has_frames else f"starts at {source.start:g}"
        raise InputError(f"{source.path}: the clip {edge} s, but the video lasts {seconds:.2f} s")


def check_crop(path: Path, crop: Crop | None, width: int, height: int) -> None:
    if crop is None:
        return
    left, top, crop_width, crop_height = crop
    if left + crop_width > width or top + crop_height > height:
        raise InputError(f"{path}: the crop {','.join(map(str, crop))} reaches past the {width}x{height} picture")


def _all_frames(source: Source, fps: float) -> Iterator[Uncut]:
    return _resample(_folder_frames(source, fps) if source.path.is_dir() else _video_frames(source), fps)


def _cut(path: Path, pixels: np.ndarray, crop: Crop | None) -> np.ndarray:
    if crop is None:
        return pixels
    check_crop(path, crop, pixels.shape[1], pixels.shape[0])
    left, top, width, height = crop
    return pixels[top : top + height, left : left + width]


def _resample(frames: Timed, fps: float) -> Iterator[Uncut]:
    tick = 0
    for end, frame in frames:
        # Looking a quarter of a frame late keeps rounded timestamps from doubling or dropping frames.
        while tick == 0 or (tick + 0.25) / fps < end:
            yield frame
            tick += 1


def _folder_frames(source: Source, fps: float) -> Timed:
    def picture(path: str, crop: Crop | None, _: int | None) -> Picture:
        return Picture(_cut(Path(path), read_image(path), crop), 1.0)

    for number, path in enumerate(list_frames(source), start=1):
        yield number / (source.folder_fps or fps), functools.partial(picture, path)


class _Converter:
    """Turns one video's decoded frames into pictures, also after its file has closed."""

    def __init__(self, path: Path, stored_aspect: float):
        self._path = path
        self._stored_aspect = stored_aspect
        # One for each size, as setting one up takes longer than using it.
        self._reformatters: dict[tuple[int, int], VideoReformatter] = defaultdict(VideoReformatter)

    def picture(self, frame: av.VideoFrame, crop: Crop | None, least_side: int | None) -> Picture:
        orientation = orientation_of(frame)
        shorter_side = min(crop[2:] if crop else (frame.width, frame.height))
        scale = min(least_side / shorter_side, 1) if least_side else 1
        pixels = orientation.apply(self._rgb(frame, scale))
        if crop and scale < 1:
            left, top, width, height = crop
            pixels = pixels[round(top * scale) : round((top + height) * scale)]
            pixels = pixels[:, round(left * scale) : round((left + width) * scale)]
        else:
            pixels = _cut(self._path, pixels, crop)
        return Picture(pixels, orientation.pixel_aspect(self._stored_aspect))

    def _rgb(self, frame: av.VideoFrame, scale: float) -> np.ndarray:
        """Scaling the decoder's own planes spares converting all of their pixels."""
        size = (round(frame.width * scale), round(frame.height * scale))
        reformat = self._reformatters[size].reformat
        if scale == 1:
            return reformat(frame, format="rgb24").to_ndarray()
        # For so small a picture, more threads cost more than they save.
        return reformat(frame, *size, "rgb24", interpolation="AREA", threads=1).to_ndarray()


def _video_frames(source: Source) -> Timed:
    with open_video(source.path) as (container, stream):
        period = 1 / nominal_rate(stream)
        converter = _Converter(source.path, float(stream.sample_aspect_ratio or 1))
        stream.codec_context.thread_type = "AUTO"
        shown = None
        time = -period
        for stamp, frame in Packets(source.path, container, stream).frames():
            if frame.is_corrupt:
                raise InputError(f"{source.path}: the video is damaged after {max(time, 0):.2f} s")
            time = time + period if stamp is None else stamp
            if shown is not None:
                yield time, shown
            shown = functools.partial(converter.picture, frame)
        if shown is None:
            raise InputError(f"{source.path}: holds no frame that can be decoded")
        yield time + period, shown
