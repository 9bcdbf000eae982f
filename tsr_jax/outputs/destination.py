"""Where `predict` and `align` put their results. No file that exists is ever overwritten."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from tsr_jax.errors import InputError, name_some
from tsr_jax.files import write_atomically
from tsr_jax.inference.transcript import Transcript
from tsr_jax.outputs.formats import FORMATS, ONE_PER_VIDEO, render
from tsr_jax.progress import log

SUFFIXES = {format: ".txt" if format == "text" else f".{format}" for format in FORMATS}


def choose_format(asked: str | None, out: str | None, default: str) -> str:
    if asked:
        return asked
    suffix = Path(out).suffix.lower() if out and not _names_folder(out) else ""
    return next((format for format in FORMATS if SUFFIXES[format] == suffix), default)


def _names_folder(out: str) -> bool:
    return out.endswith(("/", os.sep)) or Path(out).expanduser().is_dir()


def _files_in(folder: Path, format: str, videos: Sequence[str]) -> dict[str, Path]:
    if folder.is_file():
        raise InputError(f"{folder}: is a file, but --out must name a folder, which gets a file for each video")
    files = {video: folder / (Path(video).absolute().stem + SUFFIXES[format]) for video in videos}
    counts = Counter(file.name.casefold() for file in files.values())
    if twins := [video for video, file in files.items() if counts[file.name.casefold()] > 1]:
        raise InputError(f"These would get the same name in {folder}, so run them apart: {name_some(twins)}")
    return files


class Output:
    """Checks the destination before any work is done."""

    def __init__(self, format: str, out: str | None, videos: Sequence[str]):
        self.format = format
        self.videos = videos
        path = Path(out).expanduser() if out else None
        is_folder = bool(out and _names_folder(out))
        if format in ONE_PER_VIDEO and len(set(videos)) > 1 and not is_folder:
            if path is None or path.suffix.lower() in SUFFIXES.values():
                raise InputError(f"The format {format} makes a file for each video, so --out must name a folder")
            is_folder = True
        self.files: Mapping[str, Path | None]
        self.files = _files_in(path, format, videos) if path and is_folder else dict.fromkeys(videos, path)
        for file in set(self.files.values()):
            _refuse_existing(file)

    def write(self, results: Iterable[Transcript | InputError]) -> None:
        """Takes a result for each video, and raises an error at the end if any was one."""
        gathered: dict[Path | None, list[Transcript]] = defaultdict(list)
        to_come = Counter(self.files[video] for video in self.videos)
        failures = 0
        for video, result in zip(self.videos, results, strict=True):
            file = self.files[video]
            to_come[file] -= 1
            if isinstance(result, InputError):
                log.error(f"error: {result}")
                failures += 1
            else:
                gathered[file].append(result._replace(video=video))
            prints_as_it_goes = file is None and self.format not in ONE_PER_VIDEO
            if gathered[file] and (prints_as_it_goes or not to_come[file]):
                self._emit(gathered.pop(file), file)
        if failures:
            raise InputError(f"{failures} of {len(self.videos)} inputs failed")

    def _emit(self, transcripts: list[Transcript], file: Path | None) -> None:
        text = render(self.format, transcripts, file, named=len(self.videos) > 1)
        if file:
            _refuse_existing(file)
            write_atomically(file, text.encode(errors="surrogateescape"))
        else:
            print(text, end="", flush=True)


def _refuse_existing(file: Path | None) -> None:
    if file and (file.exists() or file.is_symlink()):
        raise InputError(f"{file}: exists already. Remove it, or choose another --out")
