"""The commands that take a config: the whole job, `prepare` and `evaluate`."""

import shutil
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jax

from tsr_jax.errors import InputError, name_some
from tsr_jax.files import read_json, write_json
from tsr_jax.inference.folder import Model, TrainedUpsampler, load_model, save_model, weights_digest
from tsr_jax.inference.recognizer import Recognizer
from tsr_jax.job.evaluation import Row, evaluate, forget_results
from tsr_jax.job.prepare import CheckedCorpus, check_corpus
from tsr_jax.job.stages import Stages
from tsr_jax.job.start import load_start
from tsr_jax.job.workdir import Workdir, claim, list_changes
from tsr_jax.models.catalog import Architecture, create_backbone
from tsr_jax.models.isolation import check_isolation
from tsr_jax.progress import log
from tsr_jax.runtime import compute_dtype
from tsr_jax.settings import Request
from tsr_jax.training.loop import train
from tsr_jax.user_code import load_code


def prepare(request: Request, path: Path) -> Path:
    """Writes the store that the whole job would use, and gives its folder."""
    _, checked = _open_inputs(request, path, load_code(request.config.model.code))
    return checked.store(request.config.data).folder


def run(request: Request, path: Path) -> list[Row]:
    """Does whatever the work directory still lacks, and gives its results."""
    config, code = request.config, load_code(request.config.model.code)
    dtype = compute_dtype(config.precision)
    log.info(f"Work directory: {path}. Running on {jax.local_devices()[0].device_kind} in {dtype}.")
    start, checked = _open_inputs(request, path, code)
    model = _plan_model(request, checked, start)
    backbone = create_backbone(model.architecture, model.classes, code)
    if not model.architecture.is_built_in:
        check_isolation(backbone, model.preprocessing.size, config.model.code)

    with claim(path, "run.json"):
        workdir = Workdir(path)
        workdir.adopt(request, checked.fingerprint(), model, start)
        if config.factor > 1 and config.stage2.epochs:
            workdir.update_tsrnet(config.factor, epochs=config.stage2.epochs)
        stages = Stages(config, checked.corpus, checked.store(config.data), code)

        if config.stage1.epochs:
            model = replace(model, variables=train(stages.one(model, start), workdir.stage_dir(1), workdir.log_dir(1)))
        model = _train_tsrnets(model, stages, workdir)
        model = replace(model, factor=config.factor if ("tsrnet", config.factor) in model.upsamplers else 1)
        save_model(model, path / "model")
        factors = [config.factor, *(factor for _, factor in model.upsamplers)]
        return evaluate(Recognizer(model, code, config.precision), checked.corpus, stages.store, factors, path, True)


def evaluate_model(request: Request, path: Path, model_path: Path | None) -> list[Row]:
    """Scores the work directory's own model, or the one at `model_path`."""
    config = request.config
    model = load_model(model_path or path)
    # A work directory's results are those of its recorded settings; any other model takes the flags.
    own = model_path is None or model_path.resolve() in (path.resolve(), (path / "model").resolve())
    if own and not (path / "run.json").exists():
        raise InputError(f"{path}: is a model folder and not a work directory. Use --model={path} --workdir=NEW")
    if "beam_width" in request.overrides and config.beam_width != model.beam_width:
        if own:
            raise InputError(f"{path} was scored with beam_width={model.beam_width}. Use --model={path} --workdir=NEW")
        model = replace(model, beam_width=config.beam_width)
    recognizer = Recognizer(model, load_code(config.model.code), config.precision)
    log.info(f"Work directory: {path}")
    checked = check_corpus(config.data, path, model.preprocessing)
    with claim(path, "run.json" if own else "scored.json"):
        if own and (changes := Workdir(path).corpus_changes(checked.fingerprint())):
            raise InputError(
                f"{path} holds results for another corpus:\n{list_changes(changes)}\n"
                f"To score its model on this one, use --model={path} --workdir=NEW"
            )
        if not own:
            record = {
                "weights": weights_digest(model.variables),
                "beam": model.beam_width,
                "corpus": checked.fingerprint(),
            }
            if (path / "scored.json").exists() and read_json(path / "scored.json") != record:
                raise InputError(f"{path} holds the results of another model or corpus. Choose a new --workdir")
            write_json(path / "scored.json", record)
        factors = [factor for _, factor in model.upsamplers]
        if own:
            factors.append(Workdir(path).record["settings"]["factor"])
        if "factor" in request.overrides:
            factors.append(config.factor)
        return evaluate(recognizer, checked.corpus, checked.store(config.data), factors, path, reuse=False)


def _open_inputs(request: Request, path: Path, code: Mapping[str, Any]) -> tuple[Model | None, CheckedCorpus]:
    config = request.config
    start = load_start(Path(config.init), code) if config.init else None
    # A frozen model must see frames as it did in training.
    fixed = start.preprocessing if start and not config.stage1.epochs else None
    if start:
        _refuse_conflicts(request, "model", asdict(start.architecture))
        log.info(f"Starting from {config.init}: {start.architecture}" + (f", {fixed}" if fixed else ""))
    if fixed:
        _refuse_conflicts(request, "data", asdict(fixed))
    return start, check_corpus(config.data, path, fixed)


def _refuse_conflicts(request: Request, section: str, fixed: dict[str, Any]) -> None:
    for name, value in fixed.items():
        if f"{section}.{name}" in request.overrides and request.config[section][name] != value:
            raise InputError(f"--config.{section}.{name} conflicts with the model in init, which has {value}")


def _plan_model(request: Request, checked: CheckedCorpus, start: Model | None) -> Model:
    """The model that the job trains. It has weights already only if its backbone is frozen."""
    config, vocabulary = request.config, checked.corpus.vocabulary()
    if not vocabulary:
        raise InputError(f"{config.data.source}: has no clip in the train split")
    if start and not config.stage1.epochs:
        if unknown := sorted(set(vocabulary) - set(start.vocabulary)):
            raise InputError(
                f"The model in {config.init} lacks training glosses: {name_some(unknown)}. "
                "Set stage1.epochs above 0 to fine-tune it on them"
            )
        return replace(start, beam_width=config.beam_width)
    own = Architecture(config.model.base, config.model.extractor, config.model.width)
    return Model(
        start.architecture if start else own, vocabulary, checked.preprocessing, {}, beam_width=config.beam_width
    )


def _train_tsrnets(model: Model, stages: Stages, workdir: Workdir) -> Model:
    """Gives `model` a TSRNet for each factor asked for so far, redoing those of an earlier backbone."""
    backbone, folder = weights_digest(model.variables), workdir.path / "model"
    # Saved now, so that the base model is usable while stage two runs.
    if not any(folder.glob(f"backbone-{backbone}.*")):
        forget_results(workdir.path)
        save_model(replace(model, factor=1), folder)
    for factor, entry in sorted(workdir.tsrnets.items()):
        if entry["backbone"] != backbone:
            if workdir.stage_dir(factor).exists():
                log.info(f"Stage one's weights have changed, so the TSRNet for factor {factor} is trained again.")
                shutil.rmtree(workdir.stage_dir(factor))
            workdir.update_tsrnet(factor, backbone=backbone)
        variables = train(
            stages.two(model, factor, entry["epochs"]), workdir.stage_dir(factor), workdir.log_dir(factor)
        )
        trained = TrainedUpsampler(stages.config.stage2.block, variables)
        model = replace(model, upsamplers={**model.upsamplers, ("tsrnet", factor): trained})
    return model
