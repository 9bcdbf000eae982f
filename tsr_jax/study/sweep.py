"""The `study` command: every method at every factor on one base model, then the variants, then the report."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ml_collections import ConfigDict

from tsr_jax.errors import InputError, name_some
from tsr_jax.hosts import on_leader
from tsr_jax.job.results import Row, write_results
from tsr_jax.job.run import Outcome, run
from tsr_jax.methods import DENSE, PAPERS_METHOD, PLAINEST_METHOD, Method, learned_names
from tsr_jax.progress import log
from tsr_jax.scoring.metrics import werd
from tsr_jax.settings.checks import CHOICES
from tsr_jax.settings.request import Request
from tsr_jax.study.cost import Cost, count_cost, matching_side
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
    methods: Sequence[str] = ()  # the learned ones to train; all of them if empty


class Variant(NamedTuple):
    setting: str  # the one that it is named by
    value: object
    overrides: dict[str, object]  # any others that it needs
    only: Method | None  # the row that it is for, or None for all of its rows

    @property
    def label(self) -> str:
        return f"{self.setting}={self.value}"


def _variants(request: Request, path: Path, study: Study, side_for: Callable[[int], int]) -> Iterator[Variant]:
    config = request.config
    for seed in range(config.seed + 1, config.seed + study.seeds):
        yield Variant("seed", seed, {}, None)
    if study.ablations:
        yield from _ablations(config, path)
    for factor in study.rivals:
        margin = round(config.data.margin / math.sqrt(factor))
        yield Variant("data.size", side_for(factor), {"data.margin": margin, "factor": 1}, DENSE)
        yield Variant("stage1.factor", factor, {"factor": factor, "stage2.epochs": 0}, Method(PLAINEST_METHOD, factor))


def _ablations(config: ConfigDict, path: Path) -> Iterator[Variant]:
    on_frozen_base = {"init": str(path), "stage1.epochs": 0, "stage2.method": PAPERS_METHOD}
    for setting in ("stage2.sampling", "stage2.loss", "stage2.block"):
        for value in CHOICES[setting]:
            if value != config[setting]:
                yield Variant(setting, value, on_frozen_base, Method(PAPERS_METHOD, config.factor))
    if config.init:
        return
    for base in PAPER_BASES:
        if not config.model.base.startswith(base):
            yield Variant("model.base", base, {"stage2.method": PAPERS_METHOD}, None)


def _costed(outcome: Outcome, only: Method | None = None) -> list[Row]:
    """The outcome's rows, or those of one method, with what each costs."""
    stages = outcome.stages

    @functools.cache
    def cost_of(method: Method) -> Cost:
        return count_cost(outcome.recognizer.model, stages.code, method, COST_FRAMES, stages.config.stage2.block)

    rows = []
    for row in outcome.rows:
        method = Method(row["method"], row["factor"])
        if only is None or method == only:
            rows.append(row | cost_of(method)._asdict())
    return rows


def run_study(request: Request, path: Path, study: Study) -> tuple[list[Row], str]:
    """Continues the study, and gives its rows and its recommendation."""
    if not request.config.stage2.epochs or (study.rivals and not request.config.stage1.epochs):
        raise InputError("A study needs stage2.epochs above 0, and its rivals need stage1.epochs above 0")
    if request.config.factor not in study.factors:
        request = request.changed({"factor": study.factors[0]})
    names = study.methods or learned_names()
    if unknown := [name for name in names if name not in learned_names()]:
        raise InputError(f"--methods has {name_some(unknown)}; choose from {', '.join(learned_names())}")
    if request.config.stage2.method not in names:
        request = request.changed({"stage2.method": names[0]})
    methods = [Method(name, factor) for factor in study.factors for name in names]
    main = run(request, path, methods)
    rows = _costed(main)
    features = on_leader(look_at_features, main, request.config.factor)
    dense_wers = {row["split"]: row["wer"] for row in rows if row["method"] == DENSE.name}
    side_for = functools.partial(matching_side, main.recognizer.model, main.stages.code)
    # By label, as two factors may match the same side.
    variants: dict[str, Variant] = {}
    for variant in _variants(request, path, study, side_for):
        variants.setdefault(variant.label, variant)
    for variant in variants.values():
        for row in _run_variant(variant, request, path, methods):
            # Another seed or base model has a dense model of its own to be set against.
            if variant.only:
                row["werd"] = werd(row["wer"], dense_wers[row["split"]])
            rows.append(row)
    on_leader(write_results, path, rows)
    recommendation = on_leader(write_report, path / "study", request.name, rows, features, study.budget, COST_FRAMES)
    return rows, recommendation


def _run_variant(variant: Variant, request: Request, path: Path, methods: Sequence[Method]) -> list[Row]:
    log.info(f"Variant {variant.label}")
    changed = request.changed(variant.overrides | {variant.setting: variant.value})
    folder = path / "variants" / f"{variant.setting}-{variant.value}"
    outcome = run(changed, folder, methods if variant.setting == "seed" else ())
    return [row | {"variant": variant.label} for row in _costed(outcome, variant.only)]
