"""Checking every clip of a corpus before any long work, and fingerprinting its content."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

from tsr_jax.data.clips import Clip, Corpus, Source
from tsr_jax.data.frame_folder import list_frames
from tsr_jax.data.parallel import in_order
from tsr_jax.data.video import probe
from tsr_jax.errors import InputError, raise_faults
from tsr_jax.files import read_json, write_json
from tsr_jax.progress import progress_bar


class Footage(NamedTuple):
    digest: str  # of the bytes, so a corpus that was moved or copied is still the same corpus
    fps: float
    seconds: float


def digest_of(value: object) -> str:
    """A short fingerprint of the value's `repr`."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:20]


def survey(corpus: Corpus, cache_dir: Path, max_seconds: float, workers: int) -> list[Footage]:
    """Each clip's footage. Raises one error for all faults, those that the reader found included."""
    faults, footage = list(corpus.faults), []
    first_seen: dict[str, Clip] = {}
    for clip, found in zip(corpus.clips, _examine_all(corpus.clips, cache_dir, workers), strict=True):
        if isinstance(found, InputError):
            faults.append(f"{clip.origin}: {found}")
            continue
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
    raise_faults("The corpus", faults)
    return footage


def _examine_all(clips: list[Clip], cache_dir: Path, workers: int) -> list[Footage | InputError]:
    # One cache for each corpus, which its first clip stands for.
    cache_file = cache_dir / "surveys" / f"{digest_of([clip.source.path.absolute() for clip in clips[:1]])}.json"
    cache = read_json(cache_file) if cache_file.exists() else {}
    known = len(cache)

    def examine(index: int) -> Footage | InputError:
        try:
            return _examine(clips[index].source, cache)
        except InputError as error:
            return error
        except OSError as error:
            return InputError(f"{error.filename}: {error.strerror}")

    try:
        return list(progress_bar(in_order(examine, range(len(clips)), workers), "Checking", "clip", total=len(clips)))
    finally:
        if len(cache) > known:
            write_json(cache_file, dict(cache))


def _examine(source: Source, cache: dict[str, Footage]) -> Footage:
    """Reads the source, unless its files' names, sizes and times are as they were when it was last read."""
    if not source.path.exists():
        raise InputError(f"{source.path}: no such file or folder")
    files = list_frames(source) if source.path.is_dir() else [str(source.path)]
    stats = [(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in map(os.stat, files)]
    signature = digest_of((str(source.path.absolute()), source.folder_fps, files, stats))
    if signature not in cache:
        timing = probe(source)
        digests = []
        for name in files:
            with Path(name).open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").digest())
        cache[signature] = Footage(digest_of((digests, timing.fps)), *timing)
    return Footage(*cache[signature])
