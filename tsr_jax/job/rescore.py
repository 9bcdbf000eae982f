"""The `evaluate` command: scoring a model that exists, without overwriting the results of anything else."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from tsr_jax.errors import InputError
from tsr_jax.files import read_json, resolved, write_json
from tsr_jax.hosts import on_leader
from tsr_jax.inference.recognizer import Recognizer
from tsr_jax.job.claim import claim
from tsr_jax.job.continuing import as_started, recorded_splits
from tsr_jax.job.differences import corpus_changes, list_changes, setting_changes
from tsr_jax.job.evaluation import evaluate
from tsr_jax.job.prepare import CheckedCorpus, check_corpus
from tsr_jax.job.results import Row
from tsr_jax.job.workdir import open_workdir
from tsr_jax.progress import log
from tsr_jax.saved.folder import load_model, weights_digest
from tsr_jax.settings.request import Request
from tsr_jax.user_code import load_code


def rescore(request: Request, path: Path, model_path: Path | None) -> list[Row]:
    """Scores the work directory's own model, or the one at `model_path`."""
    log.info(f"Work directory: {path}")
    is_own = model_path is None or resolved(model_path) in (resolved(path), resolved(path / "model"))
    record = on_leader(open_workdir, path).record if is_own else {}
    request = as_started(request, record)
    config = request.config
    model = replace(load_model(model_path or path), beam_width=config.beam_width)
    recognizer = Recognizer(model, load_code(config.model.code), config.precision)
    checked = check_corpus(config.data, path, model.preprocessing, model.history, recorded_splits(record, config.data))
    settings = {"beam_width": config.beam_width, "precision": config.precision}
    factors = [config.factor] if "factor" in request.overrides else []

    if is_own:
        _refuse_other_results(path, record, settings, checked)
        factors.append(record["settings"]["factor"])
    else:
        checked.refuse_leaks(model.history, str(model_path))

    with claim(path, "run.json" if is_own else "scored.json"):
        if not is_own:
            scored = settings | {"weights": weights_digest(model.variables), "corpus": checked.fingerprint()}
            on_leader(_record, path, scored)
        return evaluate(recognizer, checked.corpus, checked.store(config.data), factors, path, reuse=False)


def _refuse_other_results(path: Path, record: dict[str, Any], settings: dict[str, Any], checked: CheckedCorpus) -> None:
    advice = f"To score its model in another folder, use --model={path} --workdir=NEW"
    if not record:
        raise InputError(f"{path}: is a model folder and not a work directory. {advice}")
    if changes := setting_changes(record, settings) + corpus_changes(record, checked.fingerprint()):
        raise InputError(f"{path} holds results for another corpus or setting:\n{list_changes(changes)}\n{advice}")


def _record(path: Path, record: dict[str, object]) -> None:
    if (path / "scored.json").exists() and read_json(path / "scored.json") != record:
        raise InputError(f"{path} holds the results of another model or corpus. Choose a new --workdir")
    write_json(path / "scored.json", record)
