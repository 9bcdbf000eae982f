"""The whole job."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import jax

from tsr_jax.files import remove_tree
from tsr_jax.hosts import on_leader
from tsr_jax.inference.recognizer import Recognizer
from tsr_jax.job.adoption import record_for
from tsr_jax.job.claim import claim
from tsr_jax.job.estimate import log_cpu_estimate
from tsr_jax.job.evaluation import evaluate
from tsr_jax.job.inputs import open_inputs
from tsr_jax.job.results import Row, forget_results
from tsr_jax.job.stages import Stages
from tsr_jax.job.workdir import Workdir
from tsr_jax.methods import BASE_MODEL, DENSE, Method, WeightsKey
from tsr_jax.models.base_model import Variables
from tsr_jax.progress import log
from tsr_jax.runtime import compute_dtype
from tsr_jax.saved.folder import save_model, saved_digests, weights_digest
from tsr_jax.saved.model import SavedModel, TrainedUpsampler
from tsr_jax.settings.request import Request
from tsr_jax.training.checkpoints import last_epoch
from tsr_jax.training.loop import Stage, train


class Outcome(NamedTuple):
    rows: list[Row]
    recognizer: Recognizer
    stages: Stages


def run(request: Request, path: Path, also: Sequence[Method] = ()) -> Outcome:
    """Does whatever the work directory still lacks, for the config's method and factor and for those in `also`."""
    log.info(f"Work directory: {path}. Running on {_name_devices()} in {compute_dtype(request.config.precision)}.")
    inputs = open_inputs(request, path)
    config = inputs.request.config
    workdir = inputs.workdir
    model = inputs.plan_model()
    own = Method(config.stage2.method, config.factor)
    asked = [own, *also]
    upsamplers = [method.key for method in asked if method.factor > 1 and config.stage2.epochs]

    with claim(path, "run.json"):
        workdir.record = on_leader(record_for, inputs, model, upsamplers)
        on_leader(workdir.save)
        if not on_leader(workdir.has_finished, BASE_MODEL, config.stage1.epochs):
            log_cpu_estimate(inputs, model, on_leader(last_epoch, workdir.stage_dir()))
        stages = Stages(config, inputs.checked.corpus, inputs.checked.store(config.data), inputs.code)

        if config.stage1.epochs:
            model = replace(model, move_levels=stages.move_levels())
            model = replace(model, variables=_finish(stages.one(model, inputs.start), BASE_MODEL, workdir))
        model = _train_upsamplers(model, stages, workdir)
        model = replace(model, own=own if own.factor > 1 and model.can_run(own) else DENSE)
        on_leader(save_model, model, workdir.model_dir)

        recognizer = Recognizer(model, inputs.code, config.precision)
        factors = [method.factor for method in asked]
        rows = evaluate(recognizer, stages.corpus, stages.store, factors, path, reuse=True)
        return Outcome(rows, recognizer, stages)


def _name_devices() -> str:
    kind = jax.local_devices()[0].device_kind
    return kind if jax.device_count() == 1 else f"{jax.device_count()} x {kind}"


def _finish(stage: Stage, key: WeightsKey, workdir: Workdir) -> Variables:
    """The stage's weights. Once it has ended they come from `model/`, whatever has become of its checkpoints."""
    if on_leader(workdir.has_finished, key, stage.epochs):
        log.info(f"{stage.name}: its {stage.epochs} epochs are done")
        return on_leader(workdir.saved_variables, key)
    variables = train(stage, workdir.stage_dir(key), workdir.log_dir(key))
    workdir.record["finished"][weights_digest(variables)] = stage.epochs
    on_leader(workdir.save)
    return variables


def _train_upsamplers(model: SavedModel, stages: Stages, workdir: Workdir) -> SavedModel:
    """Gives `model` each upsampler asked for so far, redoing those of an earlier base model."""
    digest = weights_digest(model.variables)
    on_leader(_replace_base_model, model, digest, workdir)
    for entry in workdir.upsamplers.values():
        entry["backbone"] = digest
    on_leader(workdir.save)
    for key, entry in sorted(workdir.upsamplers.items()):
        variables = _finish(stages.two(model, key, entry["epochs"]), key, workdir)
        trained = TrainedUpsampler(stages.config.stage2.block, variables)
        model = replace(model, upsamplers={**model.upsamplers, key: trained})
    return model


def _replace_base_model(model: SavedModel, digest: str, workdir: Workdir) -> None:
    """Drops what belongs to another base model, and saves this one so that it is usable while stage two runs."""
    if saved_digests(workdir.model_dir).get(BASE_MODEL) != digest:
        forget_results(workdir.path)
        save_model(replace(model, own=DENSE), workdir.model_dir)
    for key, entry in workdir.upsamplers.items():
        if entry["backbone"] != digest and workdir.stage_dir(key).exists():
            log.info(f"Stage one's weights have changed, so {key} is trained again.")
            remove_tree(workdir.stage_dir(key))
