"""The study's figures. Each takes the rows of one split, from `tables.against_dense`."""

import itertools
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tsr_jax.job.results import Row
from tsr_jax.methods import DENSE, METHODS
from tsr_jax.scoring.metrics import werd
from tsr_jax.study.features import Features, correlation
from tsr_jax.study.tables import work

# Readers with colour blindness can tell these apart. The methods take them in order.
PALETTE = ("#999999", "#56B4E9", "#E69F00", "#009E73", "#D55E00", "#0072B2", "#CC79A7")
RIVALS = {"data.size": ("smaller frames", "s"), "stage1.factor": ("trained on one frame in n", "^")}


def method_colours() -> dict[str, str]:
    names = [name for name in METHODS if name != DENSE.name]
    return dict(zip(names, itertools.cycle(PALETTE)))


def _panels(count: int, width: float = 4.6, height: float = 3.4) -> tuple[Figure, Any]:
    figure = Figure(figsize=(width * count, height), layout="constrained")
    return figure, figure.subplots(1, count)


def _lines(
    axes: Any, rows: Sequence[Row], x: Callable[[Row], float], y: Callable[[Row], float]
) -> dict[str, list[Row]]:
    """A line for each method, from the dense model on. Gives each line's rows."""
    main = sorted((row for row in rows if "variant" not in row), key=lambda row: row["factor"])
    lines = {name: [row for row in main if row["method"] in (DENSE.name, name)] for name in method_colours()}
    lines = {name: line for name, line in lines.items() if len(line) > 1}
    for name, line in lines.items():
        axes.plot([*map(x, line)], [*map(y, line)], "o-", color=method_colours()[name], label=name, markersize=4)
    axes.plot(x(main[0]), y(main[0]), "ko", label=DENSE.name)
    axes.grid(alpha=0.3)
    return lines


def _by_factor(axes: Any, rows: Sequence[Row], label: str, y: Callable[[Row], float]) -> dict[str, list[Row]]:
    axes.set(xlabel="Factor", ylabel=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _lines(axes, rows, lambda row: row["factor"], y)


def _with_bands(axes: Any, rows: Sequence[Row], measure: str, of_loss: Callable[[float], float]) -> None:
    """`of_loss` gives the measure for a loss of so many points against dense."""
    for name, line in _by_factor(axes, rows, f"{measure.upper()}, %", itemgetter(measure)).items():
        low = [of_loss(row["loss_interval"][0]) for row in line]
        high = [of_loss(row["loss_interval"][1]) for row in line]
        axes.fill_between(
            [row["factor"] for row in line], low, high, color=method_colours()[name], alpha=0.1, linewidth=0
        )


def wer_by_factor(rows: Sequence[Row]) -> Figure:
    figure, (left, right) = _panels(2)
    dense = next(row["wer"] for row in rows if row["method"] == DENSE.name)
    _with_bands(left, rows, "wer", lambda loss: dense + loss)
    _with_bands(right, rows, "werd", lambda loss: werd(loss, 0))
    left.legend()
    return figure


def cost_by_factor(rows: Sequence[Row]) -> Figure:
    figure, axes = _panels(1)
    _by_factor(axes, rows, "Billions of multiply-adds", work)
    axes.set_ylim(0)
    axes.legend()
    return figure


def wer_by_cost(rows: Sequence[Row]) -> Figure:
    """Against all work, and against the extractor's alone, which is nearly all of it in a large model."""
    figure, panels = _panels(2)
    views = {"Whole model": work, "Extractor alone": lambda row: row["multiply_adds"]["extractor"] / 1e9}
    for axes, (view, x) in zip(panels, views.items(), strict=True):
        _lines(axes, rows, x, lambda row: row["wer"])
        for setting, (label, marker) in RIVALS.items():
            if rivals := [row for row in rows if row.get("variant", "").startswith(setting)]:
                axes.plot(
                    [*map(x, rivals)], [row["wer"] for row in rivals], f"k{marker}", fillstyle="none", label=label
                )
        axes.set(xlabel=f"{view}: billions of multiply-adds", ylabel="WER, %", xlim=0)
        axes.xaxis.set_major_locator(MaxNLocator(5))
    panels[1].legend(fontsize="small")
    return figure


def autocorrelation(features: Features) -> Figure:
    figure, (left, right) = _panels(2)
    figure.colorbar(left.imshow(correlation(features.true), vmin=-1, vmax=1, cmap="RdBu_r"))
    left.set(xlabel="Frame", ylabel="Frame")
    right.plot(features.by_lag, "k.-")
    right.set(xlabel="Frames apart", ylabel="Mean correlation")
    right.grid(alpha=0.3)
    return figure


def rebuilt_features(features: Features) -> Figure:
    shown = {"true": features.true, **features.rebuilt}
    figure, panels = _panels(len(shown), width=1.9)
    channels = np.argsort(-features.true.var(axis=0))[:48]
    channels = channels[np.argsort(features.true[:, channels].argmax(axis=0))]
    for axes, (name, values) in zip(panels, shown.items(), strict=True):
        axes.imshow(values[:, channels].T, aspect="auto", interpolation="none", vmin=0, vmax=features.true.max())
        axes.set(title=name, xlabel="Frame", yticks=[])
    return figure
