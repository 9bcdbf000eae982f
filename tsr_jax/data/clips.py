"""What a corpus reader gives: a list of clips, and nothing decoded."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

SPLITS = ("train", "dev", "test")
Crop = tuple[int, int, int, int]  # left, top, width and height, in pixels of the upright picture


def as_id(name: str) -> str:
    """Transcripts are split on white space, so an id may hold none."""
    return re.sub(r"[\s%]", lambda match: quote(match[0]), name)


@dataclass(frozen=True)
class Source:
    """Where a clip's frames are."""

    path: Path  # a video file or a folder of frames
    folder_fps: float = 0.0  # the rate of a folder; 0 takes it to be the model's
    first_frame: int | None = None  # the number that a folder's frames must count up from, where known
    frame_count: int | None = None  # how many frames a folder must hold, where known
    start: float = 0.0  # seconds on the video's own clock
    end: float | None = None  # None for the end of the video
    crop: Crop | None = None
    reframe: bool = True  # whether another shape than the model's is brought to it

    def frame_range(self, fps: float) -> tuple[int, int | None]:
        """The first frame and the one past the last, among all of the video's at this rate."""
        first = round(self.start * fps)
        return first, None if self.end is None else max(first + 1, round(self.end * fps))


@dataclass(frozen=True)
class Clip:
    id: str
    split: str  # one of SPLITS, or empty until `splits.assign` has run
    glosses: tuple[str, ...]
    source: Source
    origin: str  # the file and row that list the clip, for messages
    signer: str = ""
    recording: str = ""


@dataclass(frozen=True)
class Corpus:
    clips: list[Clip]
    protocol: str = "plain"
    synthetic: bool = False
    # Readers pass faults on, so that they are reported together with those of the videos.
    faults: list[str] = field(default_factory=list)
    # The folder of an official release. Nothing is written under it, and its own duplicates are accepted.
    release: Path | None = None

    def indices(self, split: str) -> list[int]:
        return [index for index, clip in enumerate(self.clips) if clip.split == split]

    def vocabulary(self) -> tuple[str, ...]:
        """The sorted glosses of train. Gloss i is class i + 1."""
        return tuple(sorted({gloss for clip in self.clips if clip.split == "train" for gloss in clip.glosses}))
