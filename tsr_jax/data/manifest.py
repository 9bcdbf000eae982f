"""A corpus listed in a CSV file."""

import csv
import io
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tsr_jax.data.cells import parse_crop, parse_time
from tsr_jax.data.clips import Clip, Corpus, Source, as_id
from tsr_jax.errors import InputError
from tsr_jax.files import read_text

COLUMNS = ("video", "glosses", "split", "signer", "recording", "start", "end", "crop")
SPLIT_NAMES = {"train": "train", "dev": "dev", "val": "dev", "valid": "dev", "validation": "dev", "test": "test"}
MAX_TITLE_ROWS = 20


def is_manifest(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv", ".txt") or (path / "manifest.csv").is_file()


def read_manifest(path: Path, folder_fps: float) -> Corpus:
    if path.is_dir():
        path = path / "manifest.csv"
    if not path.is_file():
        raise InputError(f"{path}: no such file. data.source must be a CSV file with the columns video and glosses")
    clips, faults = [], []
    for origin, row, stray in _rows(path):
        split = SPLIT_NAMES.get(row.get("split", "").lower(), "")
        glosses = tuple(unicodedata.normalize("NFC", row["glosses"]).split())
        checks = [
            (stray, f"more cells than the header has ({stray!r}); quote a cell that holds the separator"),
            (not row["video"], "the video cell is empty"),
            (not glosses, "the glosses cell is empty"),
            ("split" in row and not split, f"the split is {row.get('split')!r}; use train, dev or test"),
        ]
        faults += [f"{origin}: {cause}" for failed, cause in checks if failed]
        try:
            clips += [_clip(path, folder_fps, origin, row, split, glosses)] if row["video"] else []
        except InputError as error:
            faults.append(f"{origin}: {error}")
    if not clips and not faults:
        raise InputError(f"{path}: lists no clips under its header")
    return Corpus(clips, faults=faults)


def _clip(path: Path, fps: float, origin: str, row: dict[str, str], split: str, glosses: tuple[str, ...]) -> Clip:
    if re.match(r"\w\w+://", row["video"]):
        raise InputError(f"{row['video']} is a URL; download it, and give the file")
    video = os.path.normpath(row["video"].replace("\\", "/"))
    start, end = (parse_time(row[name]) if row.get(name) else None for name in ("start", "end"))
    if end is not None and end <= (start or 0):
        raise InputError(f"the end, {end:g} s, is not after the start")
    source = Source(path.parent / video, fps, start=start or 0.0, end=end)
    parts = [f"@{source.start:.3f}-{'' if end is None else f'{end:.3f}'}"] * bool(start or end)
    if row.get("crop"):
        source = replace(source, crop=parse_crop(row["crop"]))
        parts.append("@" + "x".join(map(str, source.crop or ())))
    name = as_id(video)
    recording = row.get("recording") or (name if parts else "")
    return Clip(name + "".join(parts), split, glosses, source, origin, row.get("signer", ""), recording)


def _rows(path: Path) -> Iterator[tuple[str, dict[str, str], str]]:
    """For each row that is not empty: where it is, its cells by column, and any text beyond the header's columns."""
    text = read_text(path)
    header_line, separator, header = _find_header(path, text)
    reader = csv.reader(itertools.islice(io.StringIO(text), header_line, None), delimiter=separator, strict=True)
    origin = f"{path}, row {header_line + 1}"
    try:
        for number, raw in enumerate(reader, start=header_line + 2):
            cells = [cell.strip() for cell in raw] + [""] * len(header)
            if any(cells):
                row = {name: cell for name, cell in zip(header, cells, strict=False) if name in COLUMNS}
                yield origin, row, separator.join(filter(None, cells[len(header) :]))
            origin = f"{path}, row {number}"
    except csv.Error as error:
        raise InputError(f"{origin}: a quote is misplaced or never closed ({error})") from error


def _find_header(path: Path, text: str) -> tuple[int, str, list[str]]:
    """The header's line number, the separator, and the lower-case column names."""
    for number, line in enumerate(itertools.islice(io.StringIO(text), MAX_TITLE_ROWS), start=1):
        for separator in ",;\t|":
            header = [cell.strip().strip('"').strip().lower() for cell in line.split(separator)]
            if "video" not in header or "glosses" not in header:
                continue
            header = [cell.strip().lower() for cell in next(csv.reader([line], delimiter=separator))]
            while not header[-1]:
                header.pop()
            for name in COLUMNS:
                if header.count(name) > 1:
                    raise InputError(f"{path}, row {number}: the column {name} appears twice")
            return number, separator, header
    first_line = text.strip().partition("\n")[0][:100]
    raise InputError(f"{path}: no header with the columns video and glosses; the file starts with {first_line!r}")
