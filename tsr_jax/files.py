"""Reading users' text files, and writing ours so that a crash leaves no half-written one."""

import json
import os
from pathlib import Path
from typing import Any

from tsr_jax.errors import InputError

MAX_TEXT_BYTES = 200 * 2**20


def read_text(path: Path) -> str:
    """A UTF-8 file with or without a BOM, its line ends turned into `\\n`."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_TEXT_BYTES >> 20} MB for a text file")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8)") from error


def write_atomically(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    partial.write_bytes(content.encode() if isinstance(content, str) else content)
    partial.replace(path)


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: damaged JSON ({error.msg})") from error


def read_versioned(path: Path, newest_format: int) -> dict[str, Any]:
    """A JSON record of ours, refused if a later release wrote it."""
    record = read_json(path)
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        raise InputError(f"{path}: has no format version, so tsr_jax did not write it")
    if record["format"] > newest_format:
        raise InputError(
            f"{path}: format {record['format']} is newer than this release reads ({newest_format}). Upgrade tsr_jax"
        )
    return record
