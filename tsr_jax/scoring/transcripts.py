"""Reading references and hypotheses: ctm, stm, or lines of `id gloss gloss ...`."""

import math
import re
import unicodedata
from pathlib import Path

from tsr_jax.errors import InputError, name_some
from tsr_jax.files import read_text
from tsr_jax.progress import log
from tsr_jax.scoring.metrics import Transcripts, align_all, word_errors

# Alignment takes time in the product of two lengths.
MAX_GLOSSES = 3000
_LAYOUTS = {"ctm": "id channel start duration gloss [confidence]", "stm": "id channel speaker start end gloss ..."}


def _times(fields: list[str]) -> list[float]:
    """The two fields as numbers, or nothing."""
    try:
        times = [float(field) for field in fields]
    except ValueError:
        return []
    return times if len(times) == 2 and not any(map(math.isnan, times)) else []


def _timed_glosses(kind: str, fields: list[str]) -> tuple[float, list[str]] | None:
    """A line's start time and glosses, if it has the layout of `kind`."""
    if kind == "ctm":
        times = _times(fields[2:4])
        has_confidence = len(fields) == 6 and _times(fields[5:] * 2)
        return (times[0], [fields[4]]) if times and (len(fields) == 5 or has_confidence) else None
    times, glosses = _times(fields[3:5]), fields[5:]
    has_label = glosses and re.fullmatch(r"<.*,.*>", glosses[0])
    return (times[0], glosses[1:] if has_label else glosses) if times else None


def _kind(path: Path, lines: list[list[str]]) -> str:
    """By the suffix; under any other suffix, by a channel and times in the first line."""
    if path.suffix.lower()[1:] in _LAYOUTS:
        return path.suffix.lower()[1:]
    timed = lines and lines[0][1:2] in (["1"], ["A"])
    return next((kind for kind in _LAYOUTS if timed and _timed_glosses(kind, lines[0])), "text")


def read_transcripts(path: Path) -> Transcripts:
    text = unicodedata.normalize("NFC", read_text(path))
    lines = {number: line.split() for number, line in enumerate(text.split("\n"), start=1)}
    lines = {number: fields for number, fields in lines.items() if fields and not fields[0].startswith(";;")}
    kind = _kind(path, list(lines.values()))
    parts: dict[str, list[tuple[float, list[str]]]] = {}
    for number, fields in lines.items():
        part = (0.0, fields[1:]) if kind == "text" else _timed_glosses(kind, fields)
        if part is None:
            raise InputError(f"{path}, line {number}: a {kind} line must read `{_LAYOUTS[kind]}`")
        if kind == "text" and fields[0] in parts:
            raise InputError(f"{path}, line {number}: the id {fields[0]} appears twice")
        parts.setdefault(fields[0], []).append(part)

    transcripts = {}
    for clip, timed in parts.items():
        transcripts[clip] = [gloss for _, glosses in sorted(timed, key=lambda part: part[0]) for gloss in glosses]
        if len(transcripts[clip]) > MAX_GLOSSES:
            raise InputError(f"{path}: {clip} has {len(transcripts[clip])} glosses, over the limit of {MAX_GLOSSES}")
    return transcripts


def score_files(reference_file: Path, hypothesis_file: Path, protocol: str) -> dict[str, float]:
    """The WER and its counts, after naming the clips that only one file has."""
    references, hypotheses = read_transcripts(reference_file), read_transcripts(hypothesis_file)
    if not references.keys() & hypotheses.keys():
        raise InputError(
            f"No id in {hypothesis_file} ({name_some(list(hypotheses), 3) or 'it is empty'}) "
            f"matches one in {reference_file} ({name_some(list(references), 3) or 'it is empty'})"
        )
    if missing := [clip for clip in references if clip not in hypotheses]:
        log.warning(
            f"{len(missing)} of {len(references)} references have no hypothesis and count as empty: "
            + name_some(missing)
        )
    if unknown := [clip for clip in hypotheses if clip not in references]:
        log.warning(
            f"{len(unknown)} of {len(hypotheses)} hypotheses have no reference and are not scored: {name_some(unknown)}"
        )
    return word_errors(align_all(references, hypotheses, protocol))
