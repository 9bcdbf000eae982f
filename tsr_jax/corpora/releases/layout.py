"""What the readers of official releases share: finding the release, and reading its tables."""

from collections.abc import Iterator
from pathlib import Path

from tsr_jax.errors import InputError, name_some
from tsr_jax.files import read_text


class NoRelease(InputError):
    """The folder holds no trace of the release, as opposed to a part of it."""


def find_release(source: Path, marker: str, name: str, layout: str) -> Path:
    """The folder that holds the file `marker`: `source`, or one up to two levels below or above it."""
    if not source.is_dir():
        raise InputError(f"{source}: no such folder. data.source must be the unpacked {name} release:\n{layout}")
    for candidates in _places_to_look(source, marker):
        roots = [found.parents[marker.count("/")] for found in candidates if found.is_file()]
        if len(roots) > 1:
            raise InputError(f"{source}: holds several copies of {name}; name one of {name_some([*map(str, roots)])}")
        if roots:
            return roots[0]
    raise NoRelease(str(wrong_layout(source, marker, name, layout)))


def _places_to_look(source: Path, marker: str) -> Iterator[list[Path]]:
    """The files that may be the marker, the nearest first."""
    for depth in range(3):
        yield sorted(source.glob("*/" * depth + marker))
    for parent in source.resolve().parents[:2]:
        yield [parent / marker]
    if "SI5" in marker:
        # PHOENIX-2014 and its SI5 split lie side by side.
        yield sorted(source.resolve().parent.glob(f"*/{marker}"))


def wrong_layout(folder: Path, missing: str, name: str, layout: str) -> InputError:
    names = [f"{entry.name}/" if entry.is_dir() else entry.name for entry in folder.iterdir()]
    found = name_some(sorted(names)) or "nothing"
    return InputError(f"{folder}: has no {missing}. The {name} release looks like this:\n{layout}\nFound: {found}")


def table_rows(path: Path, cells: int) -> Iterator[tuple[str, list[str]]]:
    """The rows of a `|` table, header first, each with where it is. All but the header have `cells` cells or more."""
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip():
            row = [cell.strip() for cell in line.split("|")]
            if number > 1 and len(row) < cells:
                raise InputError(f"{path}, row {number}: expected {cells} cells separated by |, found {len(row)}")
            yield f"{path}, row {number}", row
