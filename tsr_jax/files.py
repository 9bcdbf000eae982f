"""Paths, local or in a bucket: reading text, and writing so that a crash leaves no half-written file."""

import json
import os
import re
import secrets
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

from tsr_jax.errors import InputError

MAX_TEXT_BYTES = 200 * 2**20


def as_path(text: str) -> Path:
    """A local path, or a `gs://` one with the same methods."""
    if not is_remote(text):
        return Path(text).expanduser()
    if not (find_spec("gcsfs") and find_spec("google.cloud.storage")):
        raise InputError(f'{text}: a bucket needs the gcs extra: pip install ".[gcs]"')
    import fsspec
    from etils import epath

    # A remembered listing would hide what Orbax and other jobs write.
    fsspec.config.conf.setdefault("gs", {})["use_listings_cache"] = False
    return cast(Path, epath.Path(text))


def is_url(text: str) -> bool:
    """One letter before the colon is a drive."""
    return bool(re.match(r"\w\w+://", text))


def is_remote(path: Path | str) -> bool:
    return str(path).startswith("gs://")


def resolved(path: Path) -> Path:
    return path if is_remote(path) else path.resolve()


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tsr_jax"


def local_dir(folder: Path) -> Path:
    """`folder`, or the one on this machine that stands in for a bucket's."""
    return cache_dir() / "prepared" if is_remote(folder) else folder


def remove_tree(folder: Path) -> None:
    from etils import epath

    epath.Path(folder).rmtree(missing_ok=True)


def read_text(path: Path) -> str:
    """A UTF-8 file with or without a BOM, its line ends turned into `\\n`."""
    if not is_remote(path) and path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_TEXT_BYTES >> 20} MB for a text file")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8)") from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{path}, line {line}: holds a NUL character, which no name or gloss can. Remove it")
    return text


def write_atomically(path: Path, content: str | bytes) -> None:
    data = content.encode() if isinstance(content, str) else content
    if is_remote(path):
        # An object appears only once it is whole.
        path.write_bytes(data)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from error


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: damaged JSON ({error.msg})") from error


def read_versioned(path: Path, newest_format: int) -> dict[str, Any]:
    """A JSON record of ours, refused if a later release wrote it."""
    return check_format(read_json(path), newest_format, path)


def check_format(record: Any, newest_format: int, path: Path) -> dict[str, Any]:
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        raise InputError(f"{path}: has no format version, so tsr_jax did not write it")
    if record["format"] > newest_format:
        raise InputError(
            f"{path}: format {record['format']} is newer than this release reads ({newest_format}). Upgrade tsr_jax"
        )
    return record
