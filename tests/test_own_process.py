"""A program that uses tsr_jax keeps its own settings."""

import subprocess
import sys
from pathlib import Path

PROGRAM = """
import logging, sys, tempfile
from pathlib import Path
import absl.logging, cv2, jax

def settings():
    return dict(jax.config.values), logging.getLogger("absl").level, sys.unraisablehook, cv2.utils.logging.getLogLevel()

before = settings()
import tsr_jax
tsr_jax.load("tests/stored/v1/run")
assert settings() == before

from tsr_jax.training.checkpoints import Checkpoints
with tempfile.TemporaryDirectory() as folder, Checkpoints(Path(folder)) as checkpoints:
    checkpoints.last_step()
assert settings()[1:] == before[1:]
"""


def test_loading_a_model_and_checkpointing_change_nothing_global():
    command = [sys.executable, "-c", PROGRAM]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
