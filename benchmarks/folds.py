"""Trains and scores the methods over folds and seeds of a small corpus, so that each seed tests every clip once.

    python -m benchmarks.folds isl DIR --manifest=ISL/manifest.csv [--seeds 0 1 2] [--folds 0 1 2]

Each run's errors go to benchmarks/scores, and `benchmarks.pooled` sums them. A run that has its file there is skipped.
"""

import argparse
import csv
import hashlib
import itertools
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.machine import describe_machine
from tsr_jax.corpora.clips import Clip
from tsr_jax.corpora.manifest import read_manifest
from tsr_jax.job.run import Outcome, run
from tsr_jax.methods import DENSE, Method
from tsr_jax.progress import log_to_stderr
from tsr_jax.runtime import enable_compilation_cache
from tsr_jax.settings.request import Request, load_request
from tsr_jax.training.memory import run_steps_in_calling_thread

SCORES = Path(__file__).parent / "scores"
FACTORS = (4, 8, 12, 16)
SEEDS = (0, 1, 2)


class Rival(NamedTuple):
    """Another base model, which costs about what `guided` does at factor 8."""

    overrides: Mapping[str, Any]
    method: Method


class Experiment(NamedTuple):
    config: str
    overrides: Mapping[str, Any]
    folds: int  # 1 keeps the corpus's own test split
    methods: Sequence[str]
    rivals: Mapping[str, Rival]
    by_signer: bool = False  # whether a fold holds out whole signers


ISL_RIVALS = {
    "smaller frames": Rival({"data.size": 28, "data.margin": 0, "factor": 1}, DENSE),
    "trained on one frame in 8": Rival({"stage1.factor": 8, "factor": 8, "stage2.epochs": 0}, Method("nearest", 8)),
}
ISL_STAGE_TWO = {
    "stage2.epochs": 25,
    "stage2.optimiser": "adamw",
    "stage2.weight_decay": 0.05,
    "stage2.learning_rate": 3e-3,
    "stage2.warmup_epochs": 1,
    "stage2.decay": "cosine",
    "stage2.decay_epochs": (25,),
    "stage2.decay_factor": 0.01,
    "stage2.save_every": 25,
}
EXPERIMENTS = {
    "demo": Experiment("demo", {}, 1, ("guided", "tsrnet", "lean", "adaptive"), {}),
    "boston": Experiment("boston104", {}, 3, ("guided", "tsrnet"), {}),
    "isl": Experiment(
        "laptop", {"data.dev_share": 0.0, **ISL_STAGE_TWO}, 3, ("guided", "tsrnet"), ISL_RIVALS, by_signer=True
    ),
}


def held_out(clips: Sequence[Clip], experiment: Experiment, fold: int) -> list[Clip]:
    """Signers are dealt out from the one with most clips down, so that folds are alike in size."""
    if experiment.by_signer:
        signers = [signer for signer, _ in Counter(clip.signer for clip in clips).most_common()]
        return [clip for clip in clips if clip.signer in signers[fold :: experiment.folds]]
    return list(clips[fold :: experiment.folds])


def write_fold(manifest: Path, experiment: Experiment, fold: int, file: Path) -> None:
    """Writes a manifest that ignores the splits of the given one."""
    clips = sorted(read_manifest(manifest, 25).clips, key=lambda clip: hashlib.sha256(clip.id.encode()).digest())
    tested = held_out(clips, experiment, fold)
    rows = [
        (clip.source.path.resolve(), " ".join(clip.glosses), clip.signer, "test" if clip in tested else "train")
        for clip in clips
    ]
    with file.open("w", encoding="utf-8", newline="") as text:
        csv.writer(text).writerows([("video", "glosses", "signer", "split"), *rows])


def name_of(method: Method) -> str:
    return method.name if method == DENSE else f"{method.name} {method.factor}"


def folder_of(rival: str) -> str:
    return rival.replace(" ", "-")


def errors_on(clips: Sequence[Clip], outcome: Outcome) -> dict[Method, list[int]]:
    """For each method, the errors in each of these test clips."""
    rows = [row for row in outcome.rows if row["split"] == "test"]
    return {Method(row["method"], row["factor"]): [row["clips"][clip.id][0] for clip in clips] for row in rows}


def train_and_score(request: Request, experiment: Experiment, folder: Path) -> dict[str, object]:
    """Gives each test clip's words, its signer if signers are held out, and its errors under each system."""
    methods = [Method(name, factor) for name in experiment.methods for factor in FACTORS]
    outcome = run(request.changed({"stage2.method": "guided", "factor": 8}), folder / "methods", methods)
    clips = [clip for clip in outcome.stages.corpus.clips if clip.split == "test"]
    clips.sort(key=lambda clip: clip.id)
    scores: dict[str, object] = {"words": [len(clip.glosses) for clip in clips]}
    if experiment.by_signer:
        scores["signers"] = [clip.signer for clip in clips]
    for method, errors in errors_on(clips, outcome).items():
        scores[name_of(method)] = errors
    for name, rival in experiment.rivals.items():
        outcome = run(request.changed(rival.overrides), folder / folder_of(name))
        scores[name] = errors_on(clips, outcome)[rival.method]
    return scores


def write_scores(file: Path, scores: Mapping[str, object]) -> None:
    """JSON, with a line for each entry."""
    lines = [f"{json.dumps(name)}: {json.dumps(value, separators=(',', ':'))}" for name, value in scores.items()]
    file.parent.mkdir(exist_ok=True)
    file.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", choices=EXPERIMENTS)
    parser.add_argument("folder", type=Path, help="where the runs' work directories go")
    parser.add_argument("--manifest", type=Path, help="the corpus, unless it is the demo's")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--folds", type=int, nargs="+", help="train these alone, so that folds can run side by side")
    flags = parser.parse_args()
    experiment = EXPERIMENTS[flags.corpus]
    if experiment.folds > 1 and not flags.manifest:
        parser.error(f"{flags.corpus} needs --manifest")
    log_to_stderr()
    run_steps_in_calling_thread()
    enable_compilation_cache()
    for seed, fold in itertools.product(flags.seeds, flags.folds or range(experiment.folds)):
        file = SCORES / f"{flags.corpus}-seed{seed}-fold{fold}.json"
        if file.exists():
            continue
        folder = flags.folder / file.stem
        folder.mkdir(parents=True, exist_ok=True)
        overrides = {"seed": seed, "data.dir": str(folder / "prepared"), "stage2.max_factor": max(FACTORS)}
        if experiment.folds > 1:
            overrides["data.source"] = str(folder / "manifest.csv")
            write_fold(flags.manifest, experiment, fold, folder / "manifest.csv")
        request = load_request(experiment.config, {**overrides, **experiment.overrides})
        about = {"machine": describe_machine(), "seed": seed, "fold": fold}
        write_scores(file, about | train_and_score(request, experiment, folder))


if __name__ == "__main__":
    main()
