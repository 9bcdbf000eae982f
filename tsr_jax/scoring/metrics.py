"""WER, WERD and their uncertainty."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from tsr_jax.errors import InputError
from tsr_jax.scoring.alignment import Edit, cheapest_edits
from tsr_jax.scoring.protocols import PROTOCOLS

Transcripts = Mapping[str, Sequence[str]]  # glosses by clip id
Alignments = Mapping[str, Sequence[Edit]]
Counts = Mapping[str, Sequence[int]]  # errors and reference words, by clip id


def edits_by_clip(references: Transcripts, hypotheses: Transcripts, protocol: str) -> Alignments:
    """Aligns every reference clip; one that has no hypothesis is scored as empty."""
    simplify = PROTOCOLS[protocol]
    return {clip: cheapest_edits(glosses, simplify(hypotheses.get(clip, ()))) for clip, glosses in references.items()}


def word_errors(alignments: Alignments) -> dict[str, float]:
    """`wer` in percent, and the counts `sub`, `del`, `ins` and `words`, summed over clips."""
    counts = Counter(edit.kind for edits in alignments.values() for edit in edits)
    words = counts["correct"] + counts["sub"] + counts["del"]
    if not words:
        raise InputError("The references hold no glosses, so there is no WER")
    errors = {kind: counts[kind] for kind in ("sub", "del", "ins")}
    return {"wer": 100 * sum(errors.values()) / words, **errors, "words": words}


def werd(wer: float, dense_wer: float) -> float:
    """The paper's WER deviation, in percent: (1 - 1.1^-d) / (1 + 1.1^-d) for a difference of d points."""
    return 100 * math.tanh((wer - dense_wer) * math.log(1.1) / 2)


def clip_counts(alignments: Alignments) -> dict[str, Sequence[int]]:
    """Each clip's errors and reference words."""
    counts: dict[str, Sequence[int]] = {}
    for clip, edits in alignments.items():
        kinds = Counter(edit.kind for edit in edits)
        counts[clip] = [len(edits) - kinds["correct"], len(edits) - kinds["ins"]]
    return counts


def bootstrap_interval(clips: Counts, less: Counts | None = None, resamples: int = 2000) -> tuple[float, float]:
    """The central 95% of WERs over test sets drawn from these clips with replacement.

    With another system's counts as `less`, that of the difference, with both scored on each draw.
    """
    errors, words = np.array([*clips.values()]).T
    if less:
        errors -= [less[clip][0] for clip in clips]
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(words), size=len(words)) for _ in range(resamples))
    low, high = np.percentile([100 * errors[draw].sum() / words[draw].sum() for draw in draws], [2.5, 97.5])
    return float(low), float(high)
