"""Checking every clip of a corpus before any long work, and fingerprinting its content."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tsr_jax.corpora.clips import Clip, Corpus
from tsr_jax.corpora.history import Footage
from tsr_jax.corpora.overlap import Span, overlapping_pairs
from tsr_jax.digest import digest_of
from tsr_jax.errors import InputError, as_input_error, raise_faults
from tsr_jax.files import read_json, write_json
from tsr_jax.parallel import in_order
from tsr_jax.progress import progress_bar
from tsr_jax.video.frame_folder import list_frames
from tsr_jax.video.outline import Outline, probe
from tsr_jax.video.pictures import check_crop, check_stretch
from tsr_jax.video.source import Source

# The loss takes memory in the product of a batch's steps and the corpus's longest label.
MAX_GLOSSES = 1000

Examined = tuple[str, Outline]


def survey(corpus: Corpus, cache_dir: Path, max_seconds: float, workers: int) -> list[Footage]:
    """Each clip's footage. Raises one error for all faults, those that the reader found included."""
    faults = list(corpus.faults)
    sound_clips = []
    footage = []
    first_seen: dict[str, Clip] = {}
    examined = _examine_all(list(dict.fromkeys(_whole(clip.source) for clip in corpus.clips)), cache_dir, workers)
    for clip in corpus.clips:
        if len(clip.glosses) > MAX_GLOSSES:
            faults.append(f"{clip.origin}: {len(clip.glosses)} glosses are over the limit of {MAX_GLOSSES} for a clip")
        try:
            found = _footage(clip.source, examined[_whole(clip.source)])
        except InputError as error:
            faults.append(f"{clip.origin}: {error}")
            continue
        sound_clips.append(clip)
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
    if not corpus.release:
        faults += _overlaps(sound_clips, footage)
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
    aspect = width * outline.pixel_aspect / height
    first = round(source.start * outline.fps, 2)
    last = round((source.start + seconds) * outline.fps, 2)
    span = Span(outline.content, first, last, round(outline.fps, 2), source.crop)
    return Footage(digest, outline.fps, seconds, video, aspect, span, outline.is_irregular)


def _overlaps(clips: list[Clip], footage: list[Footage]) -> Iterator[str]:
    """Clips that show the same signing in two splits. Those that are the very same have been reported already."""
    for first, second in overlapping_pairs([item.span for item in footage]):
        other = clips[first]
        clip = clips[second]
        if other.split != clip.split and footage[first].digest != footage[second].digest:
            yield f"{clip.origin}: {clip.id} in {clip.split} overlaps {other.id} in {other.split}"


def _examine_all(sources: list[Source], cache_dir: Path, workers: int) -> dict[Source, Examined | InputError]:
    # One cache for each corpus, which its first clip stands for.
    cache_file = cache_dir / "outlines" / f"{digest_of([source.path.absolute() for source in sources[:1]])}.json"
    cache = read_json(cache_file) if cache_file.exists() else {}
    known = len(cache)

    def examine(source: Source) -> Examined | InputError:
        try:
            return _examine(source, cache)
        except (InputError, OSError) as error:
            return as_input_error(error)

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
        if source.path.is_dir():
            outline = outline._replace(content=digest_of(digests))
        cache[signature] = digest_of((digests, outline.fps)), outline
    return cache[signature][0], Outline(*cache[signature][1])
