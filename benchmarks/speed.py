"""Times tsr_jax beside the PyTorch peer, on the GPU if there is one, with seeded weights and no corpus or network.

python -m benchmarks.speed            prints the tables
python -m benchmarks.speed --write    also puts them into docs/speed.md
"""

import argparse
import functools
import gc
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path

# JAX would otherwise take the GPU's memory from PyTorch.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np
import torch

from benchmarks import models
from benchmarks.pairing import Pair, phoenix_lengths
from benchmarks.peer.running import Spec
from benchmarks.race import Row
from tsr_jax.data.plan import Augmentation
from tsr_jax.runtime import enable_compilation_cache

PAGE = Path(__file__).parents[1] / "docs" / "speed.md"
HEADERS = (("Work", "tsr_jax", "Plain", "Tuned", "ONNX Runtime", "Tuned as"), ("Measure", "Figure"))
GPU_MINUTES = 8


def list_tasks(small: bool, folder: Path) -> dict[str, Callable[[], Iterator[Row]]]:
    """The most wanted first."""
    width, classes, side = (64, 40, 32) if small else (1024, 1296, 224)
    specs = {"vac": ("resnet18", width, classes, side), "mstnet": ("resnet34", width, classes, side)}
    lengths = (200,) if small else (200, 40, 2000)

    @functools.cache
    def pair(base: str) -> Pair:
        return Pair(Spec(base, *specs[base])).settle()

    def step(base: str, stage: int) -> Iterator[Row]:
        return models.training(pair(base), stage, pair(base).batches(stage, phoenix_lengths(), 2))

    def boston() -> Iterator[Row]:
        small = Pair(Spec("vac", "small", 128, 104, 48)).settle()
        batches = small.batches(1, np.arange(40, 120), 4, Augmentation(0, 0.35, 1, 0, 1))
        return models.training(small, 1, batches, "BOSTON-sized VAC")

    tasks: dict[str, Callable[[], Iterator[Row]]] = {}
    for base in specs:
        tasks[f"{base}-inference"] = lambda base=base: models.inference(pair(base), lengths)
        tasks |= {f"{base}-stage{stage}": functools.partial(step, base, stage) for stage in (2, 1)}
    tasks["boston-stage1"] = boston
    if not all(map(find_spec, ("av", "cv2", "tensorflow_datasets"))):
        print("Only the model rows run, as tsr_jax's other dependencies are not installed.")
        return tasks

    from benchmarks import pipeline

    steps = 300 if not models.ON_CPU else 10 if small else 3
    tasks = {"epoch": lambda: pipeline.epoch(pair("vac"), steps, folder / "epoch"), **tasks}
    tasks |= {"beam": lambda: pipeline.beam(pair("vac")), "memory": lambda: pipeline.memory(pair("mstnet"))}
    return tasks | {
        f"{base}-command": lambda base=base: pipeline.commands(pair(base), lengths, folder) for base in specs
    }


def describe_machine() -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    hardware = (
        f"{os.cpu_count()} cores of {cpu[1] if cpu else 'a CPU'}" if models.ON_CPU else torch.cuda.get_device_name()
    )
    return f"{hardware}, JAX {jax.__version__}, PyTorch {torch.__version__.partition('+')[0]}"


def write_page(machine: str, rows: list[Row]) -> None:
    """Puts the rows under the machine's heading, in the place of any for the same work."""
    page, heading = PAGE.read_text(), f"### {machine}\n"
    section = re.search(rf"{re.escape(heading)}.*?(?=^##)", page, re.DOTALL | re.MULTILINE)
    before = [
        tuple(map(str.strip, line[1:-1].split("|"))) for line in re.findall(r"\| .*\|", section[0] if section else "")
    ]
    merged = {row[0]: row for row in before + rows if row not in HEADERS}
    text = heading + "\n"
    for header in HEADERS:
        if body := [row for row in merged.values() if len(row) == len(header)]:
            lines = [f"| {' | '.join(row)} |" for row in (header, *body)]
            text += "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) + "\n\n"
    PAGE.write_text(page.replace(section[0], text) if section else page.replace("## Method", text + "## Method"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("only", nargs="*", help="run the tasks whose names hold one of these, such as vac-inference")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--write", action="store_true")
    mode.add_argument("--small", action="store_true", help="tiny networks, to check that everything runs")
    flags = parser.parse_args()
    if (jax.default_backend() == "cpu") != models.ON_CPU:
        parser.error("only one of JAX and PyTorch sees a GPU. Install both for it, or set CUDA_VISIBLE_DEVICES=")
    enable_compilation_cache()
    torch.backends.cudnn.benchmark = True
    # Past its limit, PyTorch would quietly run the compiled peer eagerly.
    torch._dynamo.config.recompile_limit = 64
    machine, started = describe_machine(), time.monotonic()
    print(machine)
    with tempfile.TemporaryDirectory() as folder:
        for name, task in list_tasks(flags.small, Path(folder)).items():
            if flags.only and not any(part in name for part in flags.only):
                continue
            if not (models.ON_CPU or flags.only) and time.monotonic() - started > 60 * (GPU_MINUTES - 1.5):
                print(f"{name}: left out, to end within {GPU_MINUTES} minutes. Name it to run it")
                continue
            for row in task():
                print(" | ".join(row), flush=True)
                if flags.write:
                    write_page(machine, [row])
            gc.collect()


if __name__ == "__main__":
    main()
