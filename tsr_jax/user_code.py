"""Running a Python file that the user has named: a config, or their own networks."""

import runpy
import traceback
from pathlib import Path
from typing import Any

from tsr_jax.errors import InputError


def load_code(file: str | Path | None) -> dict[str, Any]:
    """The names that `file` defines; none if there is no file."""
    if not file:
        return {}
    if not Path(file).is_file():
        raise InputError(f"{file}: no such file")
    try:
        return runpy.run_path(str(file), run_name="tsr_jax_user_code")
    except Exception as error:
        raise blame(file, error) from error


def blame(file: str | Path, error: Exception) -> InputError:
    """`error` as a message that points at the line of the user's file that raised it."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
    where = f"{file}, line {frames[-1].lineno}" if frames else str(file)
    return InputError(f"{where}: {type(error).__name__}: {error}")
