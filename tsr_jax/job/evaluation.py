"""Scoring a model on a corpus: `results.json`, the reports beside it, and the closing table."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from tsr_jax.corpora.clips import Corpus
from tsr_jax.corpora.splits import describe_signers
from tsr_jax.data.store import Store
from tsr_jax.digest import digest_of
from tsr_jax.files import read_json, remove_tree, write_atomically, write_json
from tsr_jax.hosts import gather, on_leader
from tsr_jax.inference.recognizer import Recognizer
from tsr_jax.inference.transcript import Gloss
from tsr_jax.models.catalog import BASELINES, DENSE, LEARNED, Method
from tsr_jax.parallel import chained
from tsr_jax.progress import progress_bar
from tsr_jax.saved.folder import describe, weights_digest
from tsr_jax.scoring.metrics import Alignments, bootstrap_interval, clip_counts, edits_by_clip, werd, word_errors
from tsr_jax.scoring.reports import format_alignments, format_confusions, format_ctm
from tsr_jax.video.pickers import follow_motion

Row = dict[str, Any]
RESULT_KEYS: tuple[str, ...] = ("split", "method", "factor", "protocol", "wer", "werd", "sub", "del", "ins", "words")
RESULT_KEYS += ("variant", "synthetic")


class Recognition(NamedTuple):
    hypotheses: dict[str, list[Gloss]]
    alignments: Alignments


def recognise(
    recognizer: Recognizer, corpus: Corpus, store: Store, split: str, methods: Sequence[Method]
) -> dict[Method, Recognition]:
    """Runs methods that keep the same frames on every clip of the split. Each host takes a share of the clips."""
    records = corpus.indices(split)
    (name, factor) = methods[0]
    mine = records[jax.process_index() :: jax.process_count()]

    def load(record: int) -> Iterator[np.ndarray | tuple[int, Sequence[int]]]:
        motion = store.motion[record]
        positions = follow_motion(motion, factor).tolist() if name == "adaptive" else range(0, len(motion), factor)
        yield from store.pictures(record, positions)
        yield record, positions

    hypotheses: dict[Method, dict[str, list[Gloss]]] = {method: {} for method in methods}
    clips: Iterator[Any] = recognizer.network.extract_stream(chained(map(load, mine), store.workers))
    bar = progress_bar(clips, f"Scoring {split} at factor {factor}", "clip", total=len(mine))
    for (record, positions), features in bar:
        count = int(store.lengths[record])
        for method in methods:
            reading = recognizer.network.read(features, positions, count, method)
            hypotheses[method][corpus.clips[record].id] = recognizer.transcribe(reading, count)

    references = {corpus.clips[record].id: corpus.clips[record].glosses for record in records}
    results = {}
    for method in methods:
        found = {clip: glosses for part in gather(hypotheses[method]) for clip, glosses in part.items()}
        timed = {clip: found[clip] for clip in references}
        words = {clip: [gloss.gloss for gloss in glosses] for clip, glosses in timed.items()}
        results[method] = Recognition(timed, edits_by_clip(references, words, corpus.protocol))
    return results


def evaluate(
    recognizer: Recognizer, corpus: Corpus, store: Store, factors: Sequence[int], workdir: Path, reuse: bool
) -> list[Row]:
    """Scores dev and test, or train if there is neither, and writes the results.

    The factors scored are 1, those of the model's upsamplers, and `factors`.
    With `reuse`, scores that the same weights gave before are not computed again.
    """
    model = recognizer.model
    base_model = digest_of((weights_digest(model.variables), describe(model)))
    learned = {key: weights_digest(trained.variables) for key, trained in model.upsamplers.items()}
    rows: list[Row] = []
    for split in [split for split in ("dev", "test") if corpus.indices(split)] or ["train"]:
        for factor in sorted({1, model.own.factor, *factors, *(trained for _, trained in model.upsamplers)} - {0}):
            methods = [DENSE] if factor == 1 else [Method(name, factor) for name in (*BASELINES, *LEARNED)]
            weights = {method: base_model + learned.get(method.key, "") for method in filter(model.can_run, methods)}
            files = {method: report_dir(workdir, split, method) / "summary.json" for method in weights}
            stale = [each for each in weights if not reuse or _summary(files[each]).get("weights") != weights[each]]
            for _, alike in itertools.groupby(stale, key=lambda method: method.name == "adaptive"):
                for method, found in recognise(recognizer, corpus, store, split, [*alike]).items():
                    about = {"split": split, "method": method.name, "factor": factor, "protocol": corpus.protocol}
                    _write_reports(files[method], found, about | {"weights": weights[method]})
            rows += map(_summary, files.values())

    dense = {row["split"]: row["wer"] for row in rows if row["method"] == "dense"}
    signers = {split: describe_signers(corpus.clips, split) for split in dense if split != "train"}
    for row in rows:
        row["werd"] = werd(row["wer"], dense[row["split"]])
        if corpus.synthetic:
            row["synthetic"] = True
        elif row["split"] in signers:
            row["signers"] = signers[row["split"]]
    write_results(workdir, rows)
    return rows


@on_leader
def write_results(workdir: Path, rows: Sequence[Row]) -> None:
    write_json(workdir / "results.json", [{key: row[key] for key in RESULT_KEYS if key in row} for row in rows])


def report_dir(workdir: Path, split: str, method: Method) -> Path:
    return workdir / "evaluation" / f"{split}-{method.name}-x{method.factor}"


def forget_results(workdir: Path) -> None:
    """Removes the scores of weights that are about to be replaced."""
    (workdir / "results.json").unlink(missing_ok=True)
    remove_tree(workdir / "evaluation")


@on_leader
def _summary(file: Path) -> Row:
    return read_json(file) if file.exists() else {}


@on_leader
def _write_reports(summary: Path, found: Recognition, about: Row) -> None:
    write_atomically(summary.with_name("hypotheses.ctm"), format_ctm(found.hypotheses))
    write_atomically(summary.with_name("alignments.txt"), format_alignments(found.alignments))
    write_atomically(summary.with_name("confusions.txt"), format_confusions(found.alignments))
    clips = clip_counts(found.alignments)
    write_json(summary, about | word_errors(found.alignments) | {"interval": bootstrap_interval(clips), "clips": clips})


def format_table(rows: Sequence[Row]) -> str:
    lines = [f"{'split':6}{'method':9}{'factor':>6}{'WER':>8}{'95% interval':>16}{'WERD':>8}   sub/del/ins of words"]
    for row in rows:
        interval = "{:.1f} to {:.1f}".format(*row["interval"])
        lines.append(
            f"{row['split']:6}{row['method']:9}{row['factor']:6}{row['wer']:8.2f}{interval:>16}{row['werd']:8.1f}"
            f"   {row['sub']}/{row['del']}/{row['ins']} of {row['words']}   {row.get('variant', '')}".rstrip()
        )
    lines.append(f"WER and WERD are in percent, under the {rows[0]['protocol']} protocol.")
    lines += dict.fromkeys(row["signers"] for row in rows if "signers" in row)
    if rows[0].get("synthetic"):
        lines.append("The corpus is synthetic: these scores say nothing about real signing.")
    if rows[0]["split"] == "train":
        lines.append("There is no dev or test split, so these are scores on the training clips.")
    return "\n".join(lines)
