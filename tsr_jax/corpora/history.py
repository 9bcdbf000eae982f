"""What a model remembers of the footage that it was trained on, and of that which was held out from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tsr_jax.corpora.clips import SPLITS
from tsr_jax.corpora.overlap import Span, overlapping_pairs


class Footage(NamedTuple):
    """What a clip shows."""

    digest: str  # of the bytes, so a corpus that was moved or copied is still the same corpus
    fps: float
    seconds: float
    video: str  # the digest of the whole file, of which the clip may be a part
    aspect: float  # width over height, as a player shows the picture or its crop
    span: Span
    is_irregular: bool  # whether the video is mirrored by a flag, joined from takes, or an AVI with dropped frames


@dataclass(frozen=True)
class History:
    spans: frozenset[tuple[str, Span]] = frozenset()  # each with its split
    # Splits by `Footage.digest`, which is all that format 1 recorded.
    digests: Mapping[str, str] = field(default_factory=dict)

    def splits_of(self, footage: Sequence[Footage]) -> list[str]:
        """The split in which the model met each clip or a part of it, or nothing. Train counts first, then dev."""
        met = [{self.digests.get(item.digest), self.digests.get(item.video)} for item in footage]
        known = list(self.spans)
        for pair in overlapping_pairs([item.span for item in footage] + [span for _, span in known]):
            new, old = sorted(pair)
            if new < len(footage) <= old:
                met[new].add(known[old - len(footage)][0])
        return [next((split for split in SPLITS if split in splits), "") for splits in met]

    def with_corpus(self, splits: Sequence[str], footage: Sequence[Footage]) -> "History":
        added = {(split, item.span) for split, item in zip(splits, footage, strict=True)}
        return History(self.spans | added, self.digests)

    def describe(self) -> dict[str, Any]:
        spans = []
        for split, span in sorted(self.spans, key=repr):
            crop = list(span.crop) if span.crop else None
            spans.append([split, span.content, span.start, span.end, span.fps, crop])
        return {"spans": spans, "digests": dict(sorted(self.digests.items()))}


def read_history(record: Mapping[str, Any]) -> History:
    """The history that `History.describe` recorded."""
    spans = {
        (split, Span(content, start, end, fps, crop and tuple(crop)))
        for split, content, start, end, fps, crop in record["spans"]
    }
    return History(frozenset(spans), record["digests"])
