"""A corpus listed in a CSV file."""

import csv
import io
import itertools
import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tsr_jax.corpora.cells import parse_crop, parse_time
from tsr_jax.corpora.clips import Clip, Corpus, as_id
from tsr_jax.corpora.columns import HOW_TO_MAP, Columns, parse_mapping
from tsr_jax.errors import InputError
from tsr_jax.files import is_url, read_text
from tsr_jax.progress import log
from tsr_jax.video.source import Source

SPLIT_NAMES = {"train": "train", "dev": "dev", "val": "dev", "valid": "dev", "validation": "dev", "test": "test"}
MAX_TITLE_ROWS = 20
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
LIKELY_SEPARATORS = "/,;|\N{IDEOGRAPHIC COMMA}\N{FULLWIDTH COMMA}\N{FULLWIDTH SOLIDUS}"


class Layout(NamedTuple):
    """How to read a table that was not written for us."""

    columns: str = ""  # such as `video=clips/{Number}.mp4,glosses=Gloss`
    gloss_separator: str = ""  # `space`, or nothing, means white space

    def split_glosses(self, cell: str) -> tuple[str, ...]:
        separator = None if self.gloss_separator.strip() in ("", "space") else self.gloss_separator
        glosses = unicodedata.normalize("NFC", cell).split(separator)
        return tuple(" ".join(gloss.split()) for gloss in glosses if gloss.strip())


OUR_LAYOUT = Layout()


class _Row(NamedTuple):
    origin: str
    cells: dict[str, str]  # by part
    stray: str  # any text beyond the header's columns


class _Header(NamedTuple):
    line: int
    separator: str
    width: int
    columns: Columns


def is_manifest(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv", ".txt", *WORKBOOKS) or (path / "manifest.csv").is_file()


def is_table(path: Path, layout: Layout) -> bool:
    """Whether a file that could also be a plain list is a manifest, by its suffix or its header."""
    return path.suffix.lower() in (".csv", *WORKBOOKS) or _find_header(read_text(path), layout) is not None


def read_manifest(path: Path, folder_fps: float, layout: Layout = OUR_LAYOUT, needs_glosses: bool = True) -> Corpus:
    if path.is_dir():
        path = path / "manifest.csv"
    if not path.is_file():
        raise InputError(f"{path}: no such file. A manifest is a CSV file with the columns video and glosses")
    if path.suffix.lower() in WORKBOOKS:
        raise InputError(f"{path}: is a workbook. Save its sheet as CSV (in Excel: CSV UTF-8), and give that file")
    rows = list(_rows(path, layout))
    if not rows:
        raise InputError(f"{path}: lists no clips under its header")
    if not layout.gloss_separator:
        _refuse_other_separators(rows)
    clips = []
    faults = []
    for row in rows:
        glosses = layout.split_glosses(row.cells["glosses"])
        causes = _causes(row)
        if needs_glosses and not glosses:
            causes.append("the glosses cell is empty")
        try:
            if row.cells["video"]:
                clips.append(_clip(path.parent, folder_fps, row, glosses))
        except InputError as error:
            causes.append(str(error))
        faults += [f"{row.origin}: {cause}" for cause in causes]
    return Corpus(clips, faults=faults)


def _causes(row: _Row) -> list[str]:
    causes = []
    if row.stray:
        causes.append(f"more cells than the header has ({row.stray!r}); quote a cell that holds the separator")
    if not row.cells["video"]:
        causes.append("the video cell is empty")
    if row.cells.get("split", "train").lower() not in SPLIT_NAMES:
        causes.append(f"the split is {row.cells['split']!r}; use train, dev or test")
    return causes


def _refuse_other_separators(rows: Sequence[_Row]) -> None:
    """Most rows would otherwise become one gloss each, or have the separator among their glosses."""
    for separator in LIKELY_SEPARATORS:
        separated = [row for row in rows if _is_separated_by(separator, row.cells["glosses"])]
        if len(separated) > len(rows) / 2:
            raise InputError(
                f"{separated[0].origin}: the glosses seem to be separated by {separator!r}, as in "
                f"{separated[0].cells['glosses'][:60]!r}. Say so with --config.data.gloss_separator='{separator}' "
                "(--gloss-separator for align, quantize and score), or give it `space` if that sign is part of a gloss"
            )


def _is_separated_by(separator: str, cell: str) -> bool:
    """Whether it divides the cell into more parts than the spaces away from it do."""
    parts = [part.split() for part in cell.split(separator) if part.strip()]
    return len(parts) - 1 > sum(len(words) - 1 for words in parts)


def _clip(folder: Path, fps: float, row: _Row, glosses: tuple[str, ...]) -> Clip:
    cells = row.cells
    if is_url(cells["video"]):
        raise InputError(f"{cells['video']} is a URL; download it, and give the file")
    video = os.path.normpath(cells["video"].replace("\\", "/"))
    start = parse_time(cells["start"]) if cells.get("start") else 0.0
    end = parse_time(cells["end"]) if cells.get("end") else None
    if end is not None and end <= start:
        raise InputError(f"the end, {end:g} s, is not after the start")
    crop = parse_crop(cells["crop"]) if cells.get("crop") else None

    cut = ""
    if start or end:
        cut += f"@{start:.3f}-" + ("" if end is None else f"{end:.3f}")
    if crop:
        cut += "@" + "x".join(map(str, crop))
    return Clip(
        id=as_id(video) + cut,
        split=SPLIT_NAMES.get(cells.get("split", "").lower(), ""),
        glosses=glosses,
        source=Source(folder / video, fps, start=start, end=end, crop=crop),
        origin=row.origin,
        signer=cells.get("signer", ""),
        recording=cells.get("recording") or (as_id(video) if cut else ""),
    )


def _rows(path: Path, layout: Layout) -> Iterator[_Row]:
    """Those that are not empty."""
    text = read_text(path)
    header = _checked_header(path, text, layout)
    lines = itertools.islice(io.StringIO(text), header.line, None)
    number = header.line + 1
    try:
        for raw in csv.reader(lines, delimiter=header.separator, strict=True):
            cells = [cell.strip() for cell in raw]
            if any(cells):
                stray = header.separator.join(filter(None, cells[header.width :]))
                yield _Row(f"{path}, row {number}", header.columns.read(cells), stray)
            number += 1
    except csv.Error as error:
        raise InputError(f"{path}, row {number}: a quote is misplaced or never closed ({error})") from error


def _checked_header(path: Path, text: str, layout: Layout) -> _Header:
    header = _find_header(text, layout)
    if not header:
        first_line = text.strip().partition("\n")[0][:100]
        raise InputError(
            f"{path}: no header with the columns {layout.columns or 'video and glosses'}; the file starts with "
            f'{first_line!r}. To use other columns, give "video=NAME,glosses=NAME" to {HOW_TO_MAP}'
        )
    try:
        header.columns.check()
    except InputError as error:
        raise InputError(f"{path}, row {header.line}: {error}") from error
    if ignored := header.columns.ignored():
        log.info(f"{path}: ignoring the columns {', '.join(ignored)}.")
    return header


def _find_header(text: str, layout: Layout) -> _Header | None:
    mapping = parse_mapping(layout.columns)
    for number, line in enumerate(itertools.islice(io.StringIO(text), MAX_TITLE_ROWS), start=1):
        for separator in ",;\t|":
            names = [name.strip() for name in next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator))]
            while names and not names[-1]:
                names.pop()
            columns = Columns(names, mapping)
            if columns.is_header():
                return _Header(number, separator, len(names), columns)
    return None
