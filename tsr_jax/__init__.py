"""Continuous sign language recognition in JAX: video in, glosses out."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from tsr_jax.errors import InputError
from tsr_jax.files import as_path

if TYPE_CHECKING:
    from tsr_jax.inference.recognizer import Recognizer

__all__ = ["InputError", "load"]


def load(model: str | Path, *, code: str | Path | None = None, precision: str = "auto") -> Recognizer:
    """Opens a model folder, or the work directory that holds one.

    Args:
        model: The folder.
        code: The Python file that defines the model's networks, if they are your own.
        precision: `float32`, `bfloat16`, or `auto` for bfloat16 where the accelerator has it.
    """
    # Imported here because Flax takes seconds to load, and `score` and `--help` do not need it.
    from tsr_jax.inference.recognizer import Recognizer
    from tsr_jax.saved.folder import load_model
    from tsr_jax.user_code import load_code

    return Recognizer(load_model(as_path(str(model))), load_code(code), precision)
