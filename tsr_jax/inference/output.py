"""Where `predict` and `align` put their results. No file that exists is ever overwritten."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from tsr_jax.errors import InputError, name_some
from tsr_jax.files import write_atomically
from tsr_jax.inference.formats import ONE_PER_VIDEO, Transcript, render
from tsr_jax.progress import log


class Output:
    """Checks the destination before any work is done."""

    def __init__(self, format: str, out: Path | None, videos: Sequence[str]):
        self.format, self.videos = format, videos
        self.files = dict.fromkeys(videos, out)
        if format in ONE_PER_VIDEO and (len(self.files) > 1 or (out and out.is_dir())):
            if out is None or out.is_file():
                raise InputError(f"--format={format} makes a file for each video, so --out must name a folder")
            named = {video: out / f"{Path(video).absolute().stem}.{format}" for video in videos}
            counts = Counter(file.name.casefold() for file in named.values())
            if twins := [video for video, file in named.items() if counts[file.name.casefold()] > 1]:
                raise InputError(f"These would get the same name in {out}, so run them apart: {name_some(twins)}")
            self.files = {**named}
        for file in set(self.files.values()):
            _refuse_existing(file)

    def write(self, results: Iterable[Transcript | InputError]) -> None:
        """Takes a result for each video, and raises an error at the end if any was one."""
        gathered: dict[Path | None, list[Transcript]] = defaultdict(list)
        to_come, failures = Counter(self.files[video] for video in self.videos), 0
        for video, result in zip(self.videos, results, strict=True):
            file = self.files[video]
            to_come[file] -= 1
            if isinstance(result, InputError):
                log.error(f"error: {result}")
                failures += 1
            else:
                gathered[file].append(result._replace(video=video))
            if gathered[file] and (not to_come[file] or (file is None and self.format not in ONE_PER_VIDEO)):
                text = render(self.format, gathered.pop(file), file, named=len(self.videos) > 1)
                if file:
                    _refuse_existing(file)
                    write_atomically(file, text.encode(errors="surrogateescape"))
                else:
                    print(text, end="", flush=True)
        if failures:
            raise InputError(f"{failures} of {len(self.videos)} inputs failed")


def _refuse_existing(file: Path | None) -> None:
    if file and (file.exists() or file.is_symlink()):
        raise InputError(f"{file}: exists already. Remove it, or choose another --out")
