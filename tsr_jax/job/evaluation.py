"""Scoring a model on a corpus, with a folder of reports for each split and method."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import jax

from tsr_jax.corpora.clips import Corpus
from tsr_jax.corpora.splits import describe_signers
from tsr_jax.data.store import Store
from tsr_jax.digest import digest_of
from tsr_jax.files import read_json, write_atomically, write_json
from tsr_jax.hosts import gather, on_leader
from tsr_jax.inference.feeds import Needs, store_feeds
from tsr_jax.inference.recognizer import Recognizer
from tsr_jax.inference.transcript import Gloss
from tsr_jax.inference.transcription import ClipInfo, LongSigning, Transcription
from tsr_jax.job.results import Row, write_results
from tsr_jax.methods import DENSE, Method, methods_at
from tsr_jax.progress import progress_bar
from tsr_jax.saved.folder import describe, weights_digest
from tsr_jax.saved.model import SavedModel
from tsr_jax.scoring.metrics import Alignments, bootstrap_interval, clip_counts, edits_by_clip, werd, word_errors
from tsr_jax.scoring.reports import format_alignments, format_confusions, format_ctm


class Recognition(NamedTuple):
    hypotheses: dict[str, Sequence[Gloss]]
    alignments: Alignments
    refused: list[str]  # the clips that `predict` would refuse, whose hypotheses are empty


def reads_whole(corpus: Corpus) -> bool:
    """The official protocols read each clip as one sentence. Any other corpus is read as `predict` reads a video."""
    return corpus.release is not None


def recognise(
    recognizer: Recognizer, corpus: Corpus, store: Store, split: str, methods: Sequence[Method]
) -> dict[Method, Recognition]:
    """Runs methods that keep the same frames on every clip of the split. Each host takes a share of the clips."""
    indices = corpus.indices(split)
    mine = indices[jax.process_index() :: jax.process_count()]
    clips = [ClipInfo(corpus.clips[index].id) for index in mine]
    feeds = store_feeds(store, mine, Needs(methods))
    results = recognizer.transcribe(clips, feeds, methods, whole=reads_whole(corpus))
    bar = progress_bar(results, f"Scoring {split} at factor {methods[0].factor}", "clip", total=len(mine))
    found_here = {}
    for clip, result in zip(clips, bar, strict=True):
        if isinstance(result, Transcription):
            found_here[clip.name] = {method: result.transcript(method).glosses for method in methods}
        elif not isinstance(result, LongSigning):
            raise result
    found = {clip: by_method for part in gather(found_here) for clip, by_method in part.items()}

    references = {corpus.clips[index].id: corpus.clips[index].glosses for index in indices}
    refused = [clip for clip in references if clip not in found]
    recognitions = {}
    for method in methods:
        timed = {clip: found[clip][method] for clip in references if clip in found}
        words = {clip: [gloss.gloss for gloss in glosses] for clip, glosses in timed.items()}
        recognitions[method] = Recognition(timed, edits_by_clip(references, words, corpus.protocol), refused)
    return recognitions


def evaluate(
    recognizer: Recognizer, corpus: Corpus, store: Store, factors: Sequence[int], workdir: Path, reuse: bool
) -> list[Row]:
    """Scores dev and test, or train if there is neither, and writes the results.

    The factors scored are 1, the model's own, those of its upsamplers, and `factors`.
    With `reuse`, scores that the same weights gave before are not computed again.
    """
    model = recognizer.model
    all_factors = sorted({1, model.own.factor, *model.trained_factors, *factors})
    methods = [method for factor in all_factors for method in methods_at(factor) if model.can_run(method)]
    digests = _digests(model, methods, reads_whole(corpus))
    held_out = [split for split in ("dev", "test") if corpus.indices(split)]
    rows: list[Row] = []
    for split in held_out or ["train"]:
        summaries = on_leader(_read_summaries, workdir, split, methods) if reuse else {}
        stale = [method for method in methods if summaries.get(method, {}).get("weights") != digests[method]]
        for alike in _by_frames_kept(stale):
            for method, recognition in recognise(recognizer, corpus, store, split, alike).items():
                about = {"split": split, "method": method.name, "factor": method.factor, "protocol": corpus.protocol}
                about["weights"] = digests[method]
                summaries[method] = on_leader(_write_reports, _report_dir(workdir, split, method), recognition, about)
        notes = _notes(corpus, split)
        for method in methods:
            rows.append(summaries[method] | notes | {"werd": werd(summaries[method]["wer"], summaries[DENSE]["wer"])})
    on_leader(write_results, workdir, rows)
    return rows


def _digests(model: SavedModel, methods: Sequence[Method], is_whole: bool) -> dict[Method, str]:
    """For each method, a fingerprint of all that its scores on one corpus depend on."""
    base = digest_of((weights_digest(model.variables), describe(model), is_whole))
    learned = {key: weights_digest(trained.variables) for key, trained in model.upsamplers.items()}
    return {method: base + learned.get(method.key, "") for method in methods}


def _by_frames_kept(methods: Sequence[Method]) -> Iterable[list[Method]]:
    """Groups that can share one pass of the extractor."""
    groups = defaultdict(list)
    for method in methods:
        groups[method.kind.picker, method.factor].append(method)
    return groups.values()


def _notes(corpus: Corpus, split: str) -> Row:
    """What a reader must know to judge the split's scores."""
    if corpus.synthetic:
        return {"synthetic": True}
    if split == "train":
        return {}
    return {"signers": describe_signers(corpus.clips, split)}


def _report_dir(workdir: Path, split: str, method: Method) -> Path:
    return workdir / "evaluation" / f"{split}-{method.name}-x{method.factor}"


def _read_summaries(workdir: Path, split: str, methods: Sequence[Method]) -> dict[Method, Row]:
    files = {method: _report_dir(workdir, split, method) / "summary.json" for method in methods}
    return {method: read_json(file) for method, file in files.items() if file.exists()}


def _write_reports(folder: Path, recognition: Recognition, about: Row) -> Row:
    """Gives the summary, which is written last as it marks the folder as whole."""
    alignments = recognition.alignments
    write_atomically(folder / "hypotheses.ctm", format_ctm(recognition.hypotheses))
    write_atomically(folder / "alignments.txt", format_alignments(alignments))
    write_atomically(folder / "confusions.txt", format_confusions(alignments))
    clips = clip_counts(alignments)
    summary = about | word_errors(alignments)
    summary |= {"interval": bootstrap_interval(clips), "clips": clips, "refused": recognition.refused}
    write_json(folder / "summary.json", summary)
    return summary
