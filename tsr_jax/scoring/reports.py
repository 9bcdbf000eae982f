"""The text files that show what a system got wrong."""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

from tsr_jax.scoring.metrics import Alignments

MAX_CONFUSIONS = 100
_MARKS = {"correct": "", "sub": "S", "del": "D", "ins": "I"}


def format_ctm(hypotheses: Mapping[str, Sequence[tuple[str, float, float, float]]]) -> str:
    """One line for each (gloss, start, end, confidence) of each clip. White space in a gloss becomes `_`."""
    return "".join(
        f"{clip} 1 {start:.3f} {end - start:.3f} {'_'.join(gloss.split())} {confidence:.3f}\n"
        for clip, glosses in hypotheses.items()
        for gloss, start, end, confidence in glosses
    )


def _columns(text: str) -> int:
    """The width of `text` in a terminal."""
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    return len(text) + wide - sum(unicodedata.category(character) == "Mn" for character in text)


def format_alignments(alignments: Alignments) -> str:
    blocks = []
    for clip, edits in alignments.items():
        counts = Counter(edit.kind for edit in edits)
        rows = ["REF", "HYP", "   "]
        for edit in edits:
            cells = (edit.reference or "*", edit.hypothesis or "*", _MARKS[edit.kind])
            width = max(map(_columns, cells))
            rows = [f"{row} {cell}{' ' * (width - _columns(cell))}" for row, cell in zip(rows, cells, strict=True)]
        heading = f"{clip}: " + ", ".join(f"{counts[kind]} {kind}" for kind in _MARKS)
        blocks.append("\n".join([heading, *(row.rstrip() for row in rows)]) + "\n")
    return "\n".join(blocks)


def format_confusions(alignments: Alignments) -> str:
    """The commonest errors, with `*` for the missing side of a deletion or an insertion."""
    errors = Counter(edit for edits in alignments.values() for edit in edits if edit.kind != "correct")
    return "".join(
        f"{count:5} {edit.kind} {edit.reference or '*'} -> {edit.hypothesis or '*'}\n"
        for edit, count in errors.most_common(MAX_CONFUSIONS)
    )
