"""What a corpus reader gives: a list of clips, and nothing decoded."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from tsr_jax.video.source import Source

SPLITS = ("train", "dev", "test")


def as_id(name: str) -> str:
    """Transcripts are split on white space, so an id may hold none."""
    return re.sub(r"[\s%]", lambda match: quote(match[0]), name)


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
