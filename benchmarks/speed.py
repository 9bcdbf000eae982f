"""Times tsr_jax beside the PyTorch peer, on the GPU if there is one, with seeded weights and no corpus or network.

python -m benchmarks.speed            prints the tables
python -m benchmarks.speed --write    also puts them into docs/speed.md
"""

import argparse
import functools
import gc
import os
import re
import sys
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
from benchmarks.machine import describe_machine
from benchmarks.pairing import Pair, phoenix_lengths
from benchmarks.peer.running import ON_CPU, Spec
from benchmarks.race import OURS, PEERS, Row, report_failure
from benchmarks.tables import markdown
from tsr_jax.data.plan import Augmentation
from tsr_jax.runtime import enable_compilation_cache
from tsr_jax.settings.request import load_request
from tsr_jax.training.memory import run_steps_in_calling_thread

PAGE = Path(__file__).parents[1] / "docs" / "speed.md"
HEADERS = (("Work", OURS, *PEERS), ("Measure", "Figure"))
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

    def laptop() -> Iterator[Row]:
        config = load_request("laptop", {}).config
        model = config.model
        spec = Spec(model.base, model.extractor, model.width, 104, config.data.size)
        own = Pair(spec._replace(frozen_stages=model.frozen_stages, frozen_statistics=model.frozen_statistics))
        batches = own.batches(1, np.arange(30, 75), config.stage1.batch_size, Augmentation(0, 0.2, 1, 0, 1))
        return models.training(own.settle(), 1, batches)

    def at_laptop_size(base: str) -> Iterator[Row]:
        side = 32 if small else load_request("laptop", {}).config.data.size
        resized = Pair(Spec(base, *specs[base])._replace(side=side)).settle()
        return models.training(
            resized, 1, resized.batches(1, phoenix_lengths(), 2), f"{models.NAMES[base]} at {side} px"
        )

    tasks: dict[str, Callable[[], Iterator[Row]]] = {}
    for base in specs:
        tasks[f"{base}-extractor"] = lambda base=base: models.extractor(pair(base), 96)
        tasks[f"{base}-inference"] = lambda base=base: models.inference(pair(base), lengths)
        tasks[f"{base}-guided-inference"] = lambda base=base: models.guided(pair(base), 200)
        tasks |= {f"{base}-stage{stage}": functools.partial(step, base, stage) for stage in (2, 1)}
    tasks |= {f"{base}-small-frames": functools.partial(at_laptop_size, base) for base in specs}
    tasks |= {"laptop-stage1": laptop, "boston-stage1": boston}
    if not all(map(find_spec, ("av", "cv2", "tensorflow_datasets"))):
        print("Only the model rows run, as tsr_jax's other dependencies are not installed.")
        return tasks

    from benchmarks import commands, pipeline

    steps = 300 if not ON_CPU else 10 if small else 3
    tasks = {"epoch": lambda: pipeline.epoch(pair("vac"), steps, folder / "epoch"), **tasks}
    tasks |= {"beam": lambda: pipeline.beam(pair("vac")), "memory": lambda: pipeline.memory(pair("mstnet"))}
    tasks["methods"] = lambda: pipeline.stage_two_methods(pair("vac"), 4 if small else 48, folder / "methods")
    videos = [(200, 360)] if small else [(200, 360), (200, 1080), (2000, 360)]
    for base in specs:
        tasks[f"{base}-command"] = lambda base=base: commands.commands(pair(base), videos, folder)
        tasks[f"{base}-guided-command"] = lambda base=base: commands.guided(pair(base), videos[-1][0], folder)
    return tasks


def write_page(machine: str, rows: list[Row]) -> None:
    """Puts the rows under the machine's heading, in the place of any for the same work."""
    page = PAGE.read_text()
    heading = f"### {machine}\n"
    section = re.search(rf"{re.escape(heading)}.*?(?=^##)", page, re.DOTALL | re.MULTILINE)
    before = [
        tuple(map(str.strip, line[1:-1].split("|"))) for line in re.findall(r"\| .*\|", section[0] if section else "")
    ]
    merged = {row[0]: row for row in before + rows if row not in HEADERS}
    text = heading + "\n"
    for header in HEADERS:
        if body := [row for row in merged.values() if len(row) == len(header)]:
            text += markdown(header, body) + "\n\n"
    PAGE.write_text(page.replace(section[0], text) if section else page.replace("## Method", text + "## Method"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("only", nargs="*", help="run the tasks whose names hold one of these, such as vac-inference")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--write", action="store_true")
    mode.add_argument("--small", action="store_true", help="tiny networks, to check that everything runs")
    flags = parser.parse_args()
    run_steps_in_calling_thread()
    if (jax.default_backend() == "cpu") != ON_CPU:
        parser.error("only one of JAX and PyTorch sees a GPU. Install both for it, or set CUDA_VISIBLE_DEVICES=")
    enable_compilation_cache()
    torch.backends.cudnn.benchmark = True
    # Past its limit, PyTorch would quietly run the compiled peer eagerly.
    torch._dynamo.config.recompile_limit = 64
    machine = f"{describe_machine()}, PyTorch {torch.__version__.partition('+')[0]}"
    started = time.monotonic()
    print(machine)
    has_failed = False
    with tempfile.TemporaryDirectory() as folder:
        for name, task in list_tasks(flags.small, Path(folder)).items():
            if flags.only and not any(part in name for part in flags.only):
                continue
            if not (ON_CPU or flags.only) and time.monotonic() - started > 60 * (GPU_MINUTES - 1.5):
                print(f"{name}: left out, to end within {GPU_MINUTES} minutes. Name it to run it")
                continue
            try:
                for row in task():
                    print(" | ".join(row), flush=True)
                    has_failed |= "failed" in row
                    if flags.write:
                        write_page(machine, [row])
            except Exception as error:
                report_failure(name, error)
                has_failed = True
            gc.collect()
    sys.exit(1 if has_failed else 0)


if __name__ == "__main__":
    main()
