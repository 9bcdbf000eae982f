"""Where a clip's frames are: a file or a folder, a stretch of time, and a part of the picture."""

from dataclasses import dataclass, replace
from pathlib import Path

Crop = tuple[int, int, int, int]  # left, top, width and height, in pixels of the upright picture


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

    def framed_like(self, other: "Source") -> "Source":
        """With the other's reframing, and with its crop if this has none."""
        return replace(self, crop=self.crop or other.crop, reframe=other.reframe)

    def frame_range(self, fps: float) -> tuple[int, int | None]:
        """The first frame and the one past the last, among all of the video's at this rate."""
        first = round(self.start * fps)
        return first, None if self.end is None else max(first + 1, round(self.end * fps))
