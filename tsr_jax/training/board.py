"""TensorBoard logs that are written whole, so that they work in a bucket and survive a kill."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from tsr_jax.files import write_atomically

Scalar = tuple[str, float, int]  # name, value, step


def write_scalars(folder: Path, scalars: Sequence[Scalar]) -> None:
    """One event file, named by its last step, so that steps which are run again replace their own."""
    from tensorboardX import SummaryWriter  # It imports PyTorch where that is installed, which takes seconds.

    with tempfile.TemporaryDirectory() as scratch:
        with SummaryWriter(scratch) as writer:
            for scalar in scalars:
                writer.add_scalar(*scalar)
        (file,) = Path(scratch).iterdir()
        write_atomically(folder / f"events.out.tfevents.{scalars[-1][2]:010}", file.read_bytes())
