"""Telling whether two clips show the same signing, whatever their files are called and however they are cut."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tsr_jax.video.source import Crop

# The edges of neighbouring sentences may overlap by this much.
MAX_OVERLAP_SECONDS = 0.5


class Span(NamedTuple):
    """A part of a video, in time and in the picture."""

    content: str  # a digest of the encoded frames, which renaming and repackaging leave alone
    start: float  # in frames, since the rate of a folder of frames is a setting
    end: float
    fps: float
    crop: Crop | None


def overlapping_pairs(spans: Sequence[Span]) -> Iterator[tuple[int, int]]:
    """The indices of each two spans that show the same signing. The second starts no earlier than the first."""
    running: dict[str, list[int]] = defaultdict(list)
    for index in sorted(range(len(spans)), key=lambda index: spans[index].start):
        span = spans[index]
        earlier = [other for other in running[span.content] if spans[other].end > span.start]
        for other in earlier:
            if _share_time(spans[other], span) and _share_place(spans[other].crop, span.crop):
                yield other, index
        running[span.content] = [*earlier, index]


def _share_time(first: Span, second: Span) -> bool:
    shared = min(first.end, second.end) - max(first.start, second.start)
    shorter = min(first.end - first.start, second.end - second.start)
    return shared > min(MAX_OVERLAP_SECONDS * second.fps, shorter / 2)


def _share_place(first: Crop | None, second: Crop | None) -> bool:
    """Whether half of the smaller crop lies in the other. Those of two signers side by side may overlap a little."""
    if first is None or second is None:
        return True
    left, top, width, height = first
    other_left, other_top, other_width, other_height = second
    shared_width = min(left + width, other_left + other_width) - max(left, other_left)
    shared_height = min(top + height, other_top + other_height) - max(top, other_top)
    return max(shared_width, 0) * max(shared_height, 0) >= min(width * height, other_width * other_height) / 2
