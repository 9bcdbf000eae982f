"""The frames that a `Transcription` is fed, from videos or from a store. Threads decode them ahead of their use."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tsr_jax.errors import InputError
from tsr_jax.limits import MAX_SENTENCE_FRAMES
from tsr_jax.methods import Method
from tsr_jax.parallel import read_ahead
from tsr_jax.progress import progress_bar
from tsr_jax.video.container import stated_seconds
from tsr_jax.video.frames import LazyFrame, read_frames, read_stretches
from tsr_jax.video.preprocess import Preprocessing
from tsr_jax.video.source import Source

if TYPE_CHECKING:
    from tsr_jax.data.store import Store

MAX_HOURS = 24
# In kept frames: what threads take at a time from the clip in use, and from each that waits.
SIP = 16
HEAD_START = 256
FRAMES_BETWEEN_REPORTS = 500


class Frame(NamedTuple):
    """Each part is (side, side, 3) uint8, or None if the methods do not need it."""

    picture: np.ndarray | None
    thumbnail: np.ndarray | None = None


Feed = Iterable[Frame]  # one clip's frames; a fault in them is raised by the feed


class Needs:
    """What some methods, which keep the same frames, need of each frame."""

    def __init__(self, methods: Sequence[Method]):
        self.picker = methods[0].picker()
        self.thumbnails = any(method.kind.sees_thumbnails for method in methods)

    def take(self, position: int, frame: LazyFrame) -> Frame:
        picture = frame.preprocessing.crop(frame()) if self.picker.needs(position) else None
        # Kept frames get theirs the same way, or they would seem to differ from their neighbours.
        return Frame(picture, frame.thumbnail() if self.thumbnails else None)


def video_feeds(sources: Sequence[Source], preprocessing: Preprocessing, needs: Needs) -> Iterator[Feed]:
    """A feed for each source, of any length."""
    streams = (video_feed(source, preprocessing, needs) for source in sources)
    for source, feed in zip(sources, _ahead(streams, needs, workers=0), strict=True):
        yield _with_progress(feed, source, preprocessing.fps)


def video_feed(source: Source, preprocessing: Preprocessing, needs: Needs) -> Iterator[Frame]:
    for position, frame in enumerate(read_frames(source, preprocessing, announce=True)):
        if position > MAX_HOURS * 3600 * preprocessing.fps:
            raise InputError(f"{source.path}: longer than the limit of {MAX_HOURS} hours")
        yield needs.take(position, frame)


def sentence_feeds(sources: Sequence[Source], preprocessing: Preprocessing, needs: Needs) -> Iterator[Feed]:
    """A feed for each source. They come in order of video and start, so that a video is decoded once for all."""
    videos = itertools.groupby(sources, key=lambda source: source.path)
    streams = (_sentences_of_video(list(stretches), preprocessing, needs) for _, stretches in videos)
    return itertools.chain.from_iterable(read_ahead(streams, workers=0, sip=1, head_start=2))


def store_feeds(store: "Store", clips: Sequence[int], needs: Needs) -> Iterator[Feed]:
    def feed(clip: int) -> Iterator[Frame]:
        positions = range(store.lengths[clip])
        pictures = store.pictures(clip, list(filter(needs.picker.needs, positions)))
        thumbnails = store.thumbnails(clip, positions) if needs.thumbnails else itertools.repeat(None)
        for position in positions:
            yield Frame(next(pictures) if needs.picker.needs(position) else None, next(thumbnails))

    return _ahead(map(feed, clips), needs, store.workers)


def _ahead(streams: Iterable[Iterator[Frame]], needs: Needs, workers: int) -> Iterator[Feed]:
    needed_share = np.mean([needs.picker.needs(position) for position in range(needs.picker.factor)])
    return read_ahead(streams, workers, round(SIP / needed_share), round(HEAD_START / needed_share))


def _with_progress(feed: Feed, source: Source, fps: float) -> Feed:
    with progress_bar(None, source.path.name, "frame") as bar:
        for count, frame in enumerate(feed, start=1):
            if count == FRAMES_BETWEEN_REPORTS:
                # Only a long video is worth opening again for its length.
                bar.total = round((stated_seconds(source.path) or 0) * fps)
            if count % FRAMES_BETWEEN_REPORTS == 0:
                bar.update(FRAMES_BETWEEN_REPORTS)
            yield frame


class _Unreadable:
    """The feed of a clip whose video has a fault."""

    def __init__(self, error: Exception):
        self._error = error

    def __iter__(self) -> Iterator[Frame]:
        raise self._error


def _sentences_of_video(sources: Sequence[Source], preprocessing: Preprocessing, needs: Needs) -> Iterator[Feed]:
    def keep(position: int, frame: LazyFrame) -> Frame:
        if position >= MAX_SENTENCE_FRAMES:
            raise InputError(
                f"{sources[0].path}: a clip is over the limit of {MAX_SENTENCE_FRAMES / preprocessing.fps:.0f} s. "
                "List its sentences in a manifest, with start and end"
            )
        return needs.take(position, frame)

    done = 0
    try:
        for frames in read_stretches(sources, preprocessing, keep, announce=True):
            done += 1
            yield frames
    except (InputError, OSError) as error:
        for _ in sources[done:]:
            yield _Unreadable(error)
