"""Checking every clip of a corpus before any long work, and fingerprinting its content."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tsr_jax.data.clips import Clip, Corpus, Crop, Source
from tsr_jax.data.frame_folder import list_frames
from tsr_jax.data.parallel import in_order
from tsr_jax.data.pictures import check_crop, check_stretch
from tsr_jax.data.video import Outline, probe
from tsr_jax.errors import InputError, raise_faults
from tsr_jax.files import read_json, write_json
from tsr_jax.progress import progress_bar

MAX_OVERLAP_SECONDS = 0.5


class Footage(NamedTuple):
    digest: str  # of the bytes, so a corpus that was moved or copied is still the same corpus
    fps: float
    seconds: float
    video: str  # the digest of the whole file, of which the clip may be a part
    aspect: float  # width over height, as a player shows the picture or its crop


Examined = tuple[str, Outline]


def digest_of(value: object) -> str:
    """A short fingerprint of the value's `repr`."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:20]


def survey(corpus: Corpus, cache_dir: Path, max_seconds: float, workers: int) -> list[Footage]:
    """Each clip's footage. Raises one error for all faults, those that the reader found included."""
    faults, footage = list(corpus.faults), []
    first_seen: dict[str, Clip] = {}
    examined = _examine_all(list(dict.fromkeys(_whole(clip.source) for clip in corpus.clips)), cache_dir, workers)
    parts: dict[tuple[str, Crop | None], list[tuple[Clip, Footage]]] = defaultdict(list)
    for clip in corpus.clips:
        try:
            found = _footage(clip.source, examined[_whole(clip.source)])
        except InputError as error:
            faults.append(f"{clip.origin}: {error}")
            continue
        parts[found.video, clip.source.crop].append((clip, found))
        footage.append(found)
        if found.seconds > max_seconds:
            faults.append(
                f"{clip.origin}: {clip.id} lasts {found.seconds:.0f} s, over data.max_seconds ({max_seconds:g}). "
                "Cut it into sentences, or raise the limit"
            )
        twin = first_seen.setdefault(clip.id if corpus.release else found.digest, clip)
        if twin is not clip:
            cause = f"is in both {twin.split} and {clip.split}" if twin.split != clip.split else "is a duplicate"
            faults.append(f"{clip.origin}: {clip.id} {cause}: the same video is listed at {twin.origin}")
    faults += [] if corpus.release else [fault for clips in parts.values() for fault in _overlaps(clips)]
    raise_faults("The corpus", faults)
    return footage


def _whole(source: Source) -> Source:
    return replace(source, start=0.0, end=None, crop=None)


def _footage(source: Source, examined: Examined | InputError) -> Footage:
    if isinstance(examined, InputError):
        raise examined
    video, outline = examined
    check_stretch(source, outline.seconds, source.start < outline.seconds)
    check_crop(source.path, source.crop, outline.width, outline.height)
    digest = video if source == _whole(source) else digest_of((video, source.start, source.end, source.crop))
    width, height = source.crop[2:] if source.crop else (outline.width, outline.height)
    seconds = (source.end or outline.seconds) - source.start
    return Footage(digest, outline.fps, seconds, video, width * outline.pixel_aspect / height)


def _overlaps(parts: list[tuple[Clip, Footage]]) -> Iterator[str]:
    """Stretches of one video that show the same signing in two splits."""
    latest: dict[str, tuple[float, Clip, str]] = {}
    for clip, footage in sorted(parts, key=lambda part: part[0].source.start):
        start, end = clip.source.start, clip.source.start + footage.seconds
        for split, (other_end, other, digest) in latest.items():
            if split != clip.split and digest != footage.digest and min(end, other_end) - start > MAX_OVERLAP_SECONDS:
                yield f"{clip.origin}: {clip.id} in {clip.split} overlaps {other.id} in {split}"
        if clip.split not in latest or end > latest[clip.split][0]:
            latest[clip.split] = end, clip, footage.digest


def _examine_all(sources: list[Source], cache_dir: Path, workers: int) -> dict[Source, Examined | InputError]:
    # One cache for each corpus, which its first clip stands for.
    cache_file = cache_dir / "outlines" / f"{digest_of([source.path.absolute() for source in sources[:1]])}.json"
    cache = read_json(cache_file) if cache_file.exists() else {}
    known = len(cache)

    def examine(source: Source) -> Examined | InputError:
        try:
            return _examine(source, cache)
        except InputError as error:
            return error
        except OSError as error:
            return InputError(f"{error.filename}: {error.strerror}")

    try:
        results = progress_bar(in_order(examine, sources, workers), "Checking", "video", total=len(sources))
        return dict(zip(sources, results, strict=True))
    finally:
        if len(cache) > known:
            write_json(cache_file, dict(cache))


def _examine(source: Source, cache: dict[str, Examined]) -> Examined:
    """Reads the source, unless its files' names, sizes and times are as they were when it was last read."""
    if not source.path.exists():
        raise InputError(f"{source.path}: no such file or folder")
    files = list_frames(source) if source.path.is_dir() else [str(source.path)]
    stats = [(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in map(os.stat, files)]
    signature = digest_of((str(source.path.absolute()), source.folder_fps, files, stats, Outline._fields))
    if signature not in cache:
        outline = probe(source)
        digests = []
        for name in files:
            with Path(name).open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").digest())
        cache[signature] = digest_of((digests, outline.fps)), outline
    return cache[signature][0], Outline(*cache[signature][1])
