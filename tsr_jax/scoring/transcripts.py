"""Reading references and hypotheses: ctm, stm, or lines of `id gloss gloss ...`."""

import math
import re
import unicodedata
from collections import Counter
from pathlib import Path
from urllib.parse import unquote

from tsr_jax.corpora.clips import as_id
from tsr_jax.errors import InputError
from tsr_jax.files import read_text
from tsr_jax.scoring.metrics import Transcripts

_LAYOUTS = {"ctm": "id channel start duration gloss [confidence]", "stm": "id channel speaker start end gloss ..."}
_VIDEO_NAME = re.compile(r".*\.(mp4|m4v|mov|mkv|webm|avi|mpe?g|m2?ts|ts|wmv)", re.IGNORECASE)
Lines = dict[int, str]  # by number


def _text(path: Path) -> str:
    return unicodedata.normalize("NFC", read_text(path))


def read_lines(path: Path) -> Transcripts:
    """A file without ids, in which each line is a clip."""
    lines = _text(path).removesuffix("\n").split("\n")
    return {f"line {number}": line.split() for number, line in enumerate(lines, start=1)}


def read_transcripts(path: Path) -> Transcripts:
    numbered = enumerate(_text(path).split("\n"), start=1)
    lines = {number: line for number, line in numbered if line.strip() and not line.lstrip().startswith(";;")}
    kind = _kind(path, lines)
    return _read_plain(path, lines) if kind == "text" else _read_timed(path, lines, kind)


def _kind(path: Path, lines: Lines) -> str:
    """By the suffix; under any other suffix, by a channel and times in the first line."""
    if path.suffix.lower()[1:] in _LAYOUTS:
        return path.suffix.lower()[1:]
    fields = next(iter(lines.values()), "").split()
    has_channel = fields[1:2] in (["1"], ["A"])
    return next((kind for kind in _LAYOUTS if has_channel and _timed_glosses(kind, fields)), "text")


def _are_numbers(fields: list[str]) -> bool:
    try:
        return not any(math.isnan(float(field)) for field in fields)
    except ValueError:
        return False


def _timed_glosses(kind: str, fields: list[str]) -> tuple[float, list[str]] | None:
    """A line's start time and glosses, if it has the layout of `kind`."""
    if kind == "ctm":
        fits = len(fields) in (5, 6) and _are_numbers(fields[2:4] + fields[5:])
        return (float(fields[2]), [fields[4]]) if fits else None
    if len(fields) < 5 or not _are_numbers(fields[3:5]):
        return None
    glosses = fields[5:]
    has_label = glosses and re.fullmatch(r"<.*>", glosses[0])
    return float(fields[3]), glosses[1:] if has_label else glosses


def _read_timed(path: Path, lines: Lines, kind: str) -> Transcripts:
    parts: dict[str, list[tuple[float, list[str]]]] = {}
    for number, line in lines.items():
        fields = line.split()
        part = _timed_glosses(kind, fields)
        if part is None:
            raise InputError(f"{path}, line {number}: a {kind} line must read `{_LAYOUTS[kind]}`")
        parts.setdefault(fields[0], []).append(part)
    transcripts = {}
    for clip, timed in parts.items():
        timed.sort(key=lambda part: part[0])
        transcripts[clip] = [gloss for _, glosses in timed for gloss in glosses]
    return transcripts


def _read_plain(path: Path, lines: Lines) -> Transcripts:
    """An id ends at the line's first tab, or at its first space if it has no tab."""
    ids_have_spaces = any(" " in line.partition("\t")[0].strip() for line in lines.values() if "\t" in line)
    has_tabs = any("\t" in line for line in lines.values())
    has_video_names = any(_VIDEO_NAME.fullmatch(word) for line in lines.values() for word in line.split())
    if not has_tabs and not has_video_names:
        _refuse_missing_ids(path, lines)
    transcripts = {}
    for number, line in lines.items():
        try:
            clip, glosses = _split_at_tab(line) if "\t" in line else _split_at_space(line, ids_have_spaces)
            if clip in transcripts:
                raise InputError(f"the id {clip} appears twice")
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from error
        transcripts[clip] = glosses
    return transcripts


def _split_at_tab(line: str) -> tuple[str, list[str]]:
    name, *cells = (cell.strip() for cell in line.split("\t"))
    cells = [cell for cell in cells if cell]
    if not name:
        raise InputError("there is no id before the tab")
    if len(cells) > 1 and any(" " in cell for cell in cells):
        raise InputError("it has more columns than an id and its glosses. Remove the others, or add a header")
    # A ctm file has the same name with its spaces quoted.
    return as_id(unquote(name)), " ".join(cells).split()


def _split_at_space(line: str, ids_have_spaces: bool) -> tuple[str, list[str]]:
    name, *glosses = line.split()
    if glosses and (ids_have_spaces or any(map(_VIDEO_NAME.fullmatch, glosses))):
        raise InputError("its id may hold spaces. Put a tab between the id and the glosses")
    return name, glosses


def _look(word: str) -> tuple[bool, ...]:
    """What sets ids apart from glosses. The first letter's case is left out, as a sentence may capitalise it."""
    letters = word[1:] or word
    return (
        any(map(str.islower, letters)),
        any(map(str.isdigit, word)),
        any(character in "_./\\" for character in word),
    )


def _refuse_missing_ids(path: Path, lines: Lines) -> None:
    """Lines whose first words look like their other words would lose a gloss each."""
    rows = [line.split() for line in lines.values()]
    looks = Counter(_look(gloss) for row in rows for gloss in row[1:])
    alike = [row[0] for row in rows if looks[_look(row[0])] > looks.total() / 10]
    if len(alike) > len(rows) / 2:
        raise InputError(
            f"{path}: its lines seem to have no ids, as {alike[0]} looks like a gloss. To pair the two files line by "
            "line, add --no-ids. If the first words are ids, put a tab after each"
        )
