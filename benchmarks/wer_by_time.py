"""Draws the README's figure: each system's pooled WER on ISL against the time that it takes to predict.

python -m benchmarks.wer_by_time                                draws it from the times in benchmarks/scores
python -m benchmarks.wer_by_time --run=DIR/isl-seed0-fold0      first times the models of that run of `folds`
"""

import argparse
import functools
import json
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

import tsr_jax
from benchmarks.folds import EXPERIMENTS, FACTORS, SCORES, folder_of, name_of, write_scores
from benchmarks.machine import describe_machine
from benchmarks.pooled import Run, read_runs, wer
from benchmarks.race import race
from tsr_jax.corpora.manifest import read_manifest
from tsr_jax.inference.recognizer import Recognizer
from tsr_jax.methods import DENSE, Method
from tsr_jax.study.figures import method_colours
from tsr_jax.video.container import stated_seconds
from tsr_jax.video.source import Source

TIMES = SCORES / "isl-times.json"
FIGURE = Path(__file__).parents[1] / "docs" / "wer-by-time.png"
METHODS_SHOWN = ("linear", "tsrnet", "guided")
RIVALS = EXPERIMENTS["isl"].rivals


def predict(recognizer: Recognizer, sources: Sequence[Source], method: Method) -> None:
    for result in recognizer.predict_all(sources, method):
        if isinstance(result, tsr_jax.InputError):
            raise result


def time_systems(run: Path) -> dict[str, float]:
    """The seconds that each takes for a minute of the run's test videos, from the files to glosses."""
    sources = [clip.source for clip in read_manifest(run / "manifest.csv", 25).clips if clip.split == "test"]
    minutes = sum(stated_seconds(source.path) for source in sources) / 60
    recognizer = tsr_jax.load(run / "methods")
    methods = [DENSE, *(Method(name, factor) for name in METHODS_SHOWN for factor in FACTORS)]
    systems = {name_of(method): functools.partial(predict, recognizer, sources, method) for method in methods}
    for name, rival in RIVALS.items():
        systems[name] = functools.partial(predict, tsr_jax.load(run / folder_of(name)), sources, rival.method)
    return {name: round(taken / minutes, 4) for name, taken in race(systems).items()}


def draw(runs: Sequence[Run], times: dict[str, float]) -> Figure:
    figure = Figure(figsize=(7, 4.2), layout="constrained", dpi=110)
    axes = figure.subplots()

    def point(system: str) -> tuple[float, float]:
        return times[system], wer(runs, system)

    for name in METHODS_SHOWN:
        colour = method_colours()[name]
        points = [point(name_of(Method(name, factor))) for factor in FACTORS]
        axes.plot(*zip(*points, strict=True), "o-", color=colour, label=name, markersize=4)
        for factor, place in zip(FACTORS, points, strict=True):
            # The two highest factors take about the same time, so their labels go on opposite sides.
            offset = (-17, 3) if factor == max(FACTORS) else (5, 3)
            axes.annotate(str(factor), place, xytext=offset, textcoords="offset points", color=colour)
    axes.plot(*point(DENSE.name), "ko", label="dense: every frame")
    for name, marker in zip(RIVALS, "s^", strict=True):
        axes.plot(*point(name), f"k{marker}", fillstyle="none", label=name)
    axes.set(xlabel="Seconds to recognise a minute of video (log scale)", ylabel="WER, %", xscale="log")
    axes.margins(0.08)
    axes.xaxis.set_minor_formatter("{x:g}")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3, which="both")
    axes.legend(title="Points are labelled with their factor")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--run", type=Path)
    flags = parser.parse_args()
    if flags.run:
        write_scores(TIMES, {"machine": describe_machine(), **time_systems(flags.run)})
    draw(read_runs("isl"), json.loads(TIMES.read_text())).savefig(FIGURE)


if __name__ == "__main__":
    main()
