"""Kills a job again and again with SIGKILL, and checks that it ends bit-identical to an unbroken one.

python -m benchmarks.survival
"""

import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

Kill = tuple[str, int]  # where, and on which visit of the launch
KILLS: list[Kill] = [
    *[("preparing", visit) for visit in (1, 140, 100, 130)],
    *[("stage1", 25), ("saving", 1), ("stage1", 70), ("saving", 2), ("stage1", 33), ("saving", 7), ("stage1", 9)],
    *[("exporting", 1), ("exporting", 2)],
    *[("stage2", 11), ("saving", 3), ("stage2", 64), ("saving", 12), ("stage2", 40)],
    *[("exporting", 2), ("exporting", 3)],
]
DEMO = ["--config=demo", "--config.save_minutes=0.002"]
DEMO += [f"--config.stage{n}.{setting}" for n in (1, 2) for setting in ("epochs=5", "save_every=1")]


def _die_at(place: str, visit: int) -> None:
    """Makes this process kill itself in the middle of that work."""
    from tsr_jax import files
    from tsr_jax.data.store import tfds
    from tsr_jax.training import checkpoints, loop

    owner, name, applies = {
        "preparing": (tfds.core.sequential_writer.Shard, "add_example", lambda *_: True),
        "stage1": (loop._Tally, "add", lambda tally, *_: tally.stage.frozen is None),
        "stage2": (loop._Tally, "add", lambda tally, *_: tally.stage.frozen is not None),
        "saving": (checkpoints.Checkpoints, "save", lambda *_, **__: True),
        "exporting": (files.Path, "replace", lambda _, target: target.parent.name == "model"),
    }[place]
    original = getattr(owner, name)
    visits = itertools.count(1)

    def fatal(*args: Any, **kwargs: Any) -> Any:
        if not applies(*args, **kwargs) or next(visits) != visit:
            return original(*args, **kwargs)
        if place == "saving":
            # The write goes on in the background, and the kill comes at another point of it each time.
            original(*args, **kwargs)
            threading.Event().wait(0.004 * visit)
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(owner, name, fatal)


def survive(folder: Path, arguments: Sequence[str], kills: Sequence[Kill]) -> None:
    def launch(name: str, *kill: object) -> subprocess.CompletedProcess:
        command = [sys.executable, "-m", "benchmarks.survival", *map(str, kill or ("never", 0)), *arguments]
        command += [f"--workdir={folder / name}", f"--config.data.dir={folder / name}-data"]
        return subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)

    for kill in kills:
        result = launch("broken", *kill)
        print(f"Killed at {kill}, after: {result.stderr.splitlines()[-1]}", flush=True)
        assert result.returncode == -signal.SIGKILL, result.stderr
    for name in ("broken", "unbroken"):
        result = launch(name)
        assert result.returncode == 0, result.stderr
    broken, unbroken = (
        {
            file.name: file.read_bytes()
            for file in [*(folder / name / "model").glob("[!.]*"), folder / name / "results.json"]
        }
        for name in ("broken", "unbroken")
    )
    assert broken == unbroken, [name for name in broken | unbroken if broken.get(name) != unbroken.get(name)]
    print(f"{len(kills)} kills; the weights and {len(json.loads(broken['results.json']))} results are bit-identical")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        with tempfile.TemporaryDirectory() as scratch:
            survive(Path(scratch), DEMO, KILLS)
    else:
        from tsr_jax.main import main

        if sys.argv[1] != "never":
            _die_at(sys.argv[1], int(sys.argv[2]))
        sys.exit(main(sys.argv[3:]))
