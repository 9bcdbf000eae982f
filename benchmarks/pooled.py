"""Pools the runs of `benchmarks.folds`, and prints the tables in docs/results.md.

python -m benchmarks.pooled
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from benchmarks.folds import EXPERIMENTS, FACTORS, SCORES, SEEDS, name_of
from benchmarks.tables import markdown
from tsr_jax.methods import DENSE, METHODS, Method
from tsr_jax.scoring.metrics import Counts, bootstrap_interval

Run = dict[str, Any]


def read_runs(corpus: str) -> list[Run]:
    """The runs of each seed that has all of its folds."""
    runs = []
    for seed in SEEDS:
        files = sorted(SCORES.glob(f"{corpus}-seed{seed}-fold*.json"))
        if len(files) == EXPERIMENTS[corpus].folds:
            runs += [json.loads(file.read_text()) for file in files]
    return runs


def pool(runs: Iterable[Run], system: str) -> Counts:
    """Errors and words, summed over seeds, for each unit that the bootstrap draws.

    The unit is the signer where signers are held out, since one signer's clips share takes. Otherwise it is the clip.
    """
    counts: dict[str, Any] = defaultdict(lambda: np.zeros(2, int))
    for run in runs:
        units = run.get("signers") or [f"{run['fold']}-{index}" for index in range(len(run["words"]))]
        for unit, errors, words in zip(units, run[system], run["words"], strict=True):
            counts[unit] += (errors, words)
    return counts


def wer(runs: Iterable[Run], system: str) -> float:
    errors, words = sum(pool(runs, system).values())
    return 100 * errors / words


def difference(runs: Sequence[Run], system: str, less: str) -> str:
    """In points of WER, with its paired 95% interval."""
    low, high = bootstrap_interval(pool(runs, system), pool(runs, less))
    return f"{wer(runs, system) - wer(runs, less):+.1f} ({low:+.1f} to {high:+.1f})"


def by_seed(runs: Sequence[Run], system: str) -> str:
    seeds = sorted({run["seed"] for run in runs})
    rates = [wer([run for run in runs if run["seed"] == seed], system) for seed in seeds]
    return f"{wer(runs, system):.1f} ({', '.join(f'{rate:.1f}' for rate in rates)} by seed)"


def method_table(runs: Sequence[Run]) -> str:
    rows = []
    for name in METHODS:
        systems = [name_of(Method(name, factor)) for factor in FACTORS]
        if systems[0] in runs[0]:
            rows.append([f"`{name}`", *(difference(runs, system, DENSE.name) for system in systems)])
    return markdown(["WER less dense", *(f"Factor {factor}" for factor in FACTORS)], rows)


def rival_table(runs: Sequence[Run], rivals: Iterable[str]) -> str:
    rows = [[name, by_seed(runs, name), difference(runs, "guided 8", name)] for name in ("tsrnet 8", *rivals)]
    return markdown(["System", "WER", "`guided` at factor 8 less it"], rows)


def main() -> None:
    for corpus, experiment in EXPERIMENTS.items():
        runs = read_runs(corpus)
        if not runs:
            continue
        words = sum(sum(run["words"]) for run in runs if run["seed"] == runs[0]["seed"])
        print(f"{corpus}: {words} words, on {'; '.join(sorted({run['machine'] for run in runs}))}")
        print(f"Dense: {by_seed(runs, DENSE.name)}. Guided at factor 8: {by_seed(runs, 'guided 8')}\n")
        print(f"{method_table(runs)}\n\n{rival_table(runs, experiment.rivals)}\n")


if __name__ == "__main__":
    main()
