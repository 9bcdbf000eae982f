"""What inference gives."""

from collections.abc import Sequence
from typing import NamedTuple


class Gloss(NamedTuple):
    gloss: str
    start: float  # seconds on the video's clock
    end: float
    confidence: float


class Transcript(NamedTuple):
    video: str
    glosses: Sequence[Gloss]
    start: float  # the stretch of the video that was read, in seconds
    end: float
