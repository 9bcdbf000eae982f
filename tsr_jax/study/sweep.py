"""The `study` command: every method at every factor on one base model, then the variants, then the report."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tsr_jax.errors import InputError
from tsr_jax.hosts import on_leader
from tsr_jax.job.evaluation import Row, write_results
from tsr_jax.job.run import Outcome, run
from tsr_jax.models.catalog import DENSE, LEARNED, Method
from tsr_jax.progress import log
from tsr_jax.scoring.metrics import werd
from tsr_jax.settings.request import CHOICES, Request, load_request
from tsr_jax.study.cost import count_cost, matching_side
from tsr_jax.study.features import look_at_features
from tsr_jax.study.report import write_report

COST_FRAMES = 200
PAPER_BASES = ("mstnet", "vac", "cnn_bilstm")


@dataclass(frozen=True)
class Study:
    factors: Sequence[int]
    seeds: int = 1
    ablations: bool = False
    rivals: Sequence[int] = ()  # the factors to match
    budget: float = 1.0  # the points of WER that a recommendation may lose


class Variant(NamedTuple):
    label: str  # the setting that it changes
    overrides: dict[str, object]
    only: Method | None  # the row that it is for, or None for all of its rows


def _variants(request: Request, path: Path, study: Study, side_for: Callable[[int], int]) -> Iterator[Variant]:
    config = request.config
    for seed in range(config.seed + 1, config.seed + study.seeds):
        yield Variant(f"seed={seed}", {}, None)
    for name in ("stage2.sampling", "stage2.loss", "stage2.block") if study.ablations else ():
        frozen = {"init": path, "stage1.epochs": 0, "stage2.method": "tsrnet"}
        for value in (value for value in CHOICES[name] if value != config[name]):
            yield Variant(f"{name}={value}", frozen, Method("tsrnet", config.factor))
    for base in PAPER_BASES if study.ablations and not config.init else ():
        if not config.model.base.startswith(base):
            yield Variant(f"model.base={base}", {"stage2.method": "tsrnet"}, None)
    for factor in study.rivals:
        margin = round(config.data.margin / math.sqrt(factor))
        yield Variant(f"data.size={side_for(factor)}", {"data.margin": margin, "factor": 1}, DENSE)
        yield Variant(f"stage1.factor={factor}", {"factor": factor, "stage2.epochs": 0}, Method("nearest", factor))


def _costed(outcome: Outcome, only: Method | None = None) -> list[Row]:
    rows = [row for row in outcome.rows if only in (None, (row["method"], row["factor"]))]
    model = outcome.recognizer.model
    code = outcome.stages.code
    block = outcome.stages.config.stage2.block
    methods = {Method(row["method"], row["factor"]) for row in rows}
    costs = {method: count_cost(model, code, method, COST_FRAMES, block) for method in methods}
    return [row | costs[Method(row["method"], row["factor"])]._asdict() for row in rows]


def run_study(request: Request, path: Path, study: Study) -> tuple[list[Row], str]:
    """Continues the study, and gives its rows and its recommendation."""
    if not request.config.stage2.epochs or (study.rivals and not request.config.stage1.epochs):
        raise InputError("A study needs stage2.epochs above 0, and its rivals need stage1.epochs above 0")
    if request.config.factor not in study.factors:
        request = load_request(request.argument, {**request.overrides, "factor": str(study.factors[0])})
    methods = [Method(name, factor) for factor in study.factors for name in LEARNED]
    main = run(request, path, methods)
    rows = _costed(main)
    features = on_leader(look_at_features)(main, request.config.factor)
    dense = {row["split"]: row["wer"] for row in rows if row["method"] == "dense"}
    side_for = functools.partial(matching_side, main.recognizer.model, main.stages.code)
    for label, overrides, only in _variants(request, path, study, side_for):
        # Two factors may match the same side.
        if any(row.get("variant") == label for row in rows):
            continue
        name, _, value = label.partition("=")
        changes = {setting: str(each) for setting, each in (overrides | {name: value}).items()}
        changed = load_request(request.argument, {**request.overrides, **changes})
        log.info(f"Variant {label}")
        outcome = run(changed, path / "variants" / f"{name}-{value}", methods if name == "seed" else ())
        for row in _costed(outcome, only):
            # Another seed or base model has a dense model of its own to be set against.
            rows.append(row | {"variant": label} | ({"werd": werd(row["wer"], dense[row["split"]])} if only else {}))
    write_results(path, rows)
    return rows, on_leader(write_report)(path / "study", request.name, rows, features, study.budget, COST_FRAMES)
