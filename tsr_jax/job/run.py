"""The whole job."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import jax

from tsr_jax.files import remove_tree
from tsr_jax.hosts import on_leader
from tsr_jax.inference.recognizer import Recognizer
from tsr_jax.job.claim import claim
from tsr_jax.job.estimate import log_cpu_estimate
from tsr_jax.job.evaluation import Row, evaluate, forget_results
from tsr_jax.job.inputs import open_inputs
from tsr_jax.job.stages import Stages
from tsr_jax.job.workdir import Workdir
from tsr_jax.models.base_model import Variables
from tsr_jax.models.catalog import DENSE, Method, TrainedUpsampler
from tsr_jax.progress import log
from tsr_jax.runtime import compute_dtype
from tsr_jax.saved.folder import save_model, saved_digests, weights_digest
from tsr_jax.saved.model import SavedModel
from tsr_jax.settings.request import Request
from tsr_jax.training.checkpoints import last_epoch
from tsr_jax.training.loop import Stage, train


class Outcome(NamedTuple):
    rows: list[Row]
    recognizer: Recognizer
    stages: Stages


def run(request: Request, path: Path, also: Sequence[Method] = ()) -> Outcome:
    """Does whatever the work directory still lacks, for the config's method and factor and for those in `also`."""
    dtype = compute_dtype(request.config.precision)
    devices = f"{jax.device_count()} x " * (jax.device_count() > 1) + jax.local_devices()[0].device_kind
    log.info(f"Work directory: {path}. Running on {devices} in {dtype}.")
    inputs = open_inputs(request, path)
    config = inputs.request.config
    checked = inputs.checked
    model = inputs.plan_model()
    asked = [Method(config.stage2.method, config.factor), *also]
    upsamplers = [method.key for method in asked if method.factor > 1 and config.stage2.epochs]

    with claim(path, "run.json"):
        workdir = Workdir(path)
        workdir.adopt(inputs.request, checked, model, inputs.start, upsamplers)
        if not workdir.has_finished(DENSE, config.stage1.epochs):
            log_cpu_estimate(inputs, model, last_epoch(workdir.stage_dir()))
        for key in upsamplers:
            workdir.update_upsampler(key, epochs=config.stage2.epochs)
        stages = Stages(config, checked.corpus, checked.store(config.data), inputs.code)

        if config.stage1.epochs:
            variables = _finish(stages.one(model, inputs.start), DENSE, workdir)
            model = replace(model, variables=variables, move_levels=stages.move_levels())
        model = _train_upsamplers(model, stages, workdir)
        model = replace(model, own=asked[0] if config.factor > 1 and model.can_run(asked[0]) else DENSE)
        on_leader(save_model)(model, path / "model")

        recognizer = Recognizer(model, inputs.code, config.precision)
        rows = evaluate(recognizer, checked.corpus, stages.store, [factor for _, factor in asked], path, reuse=True)
        return Outcome(rows, recognizer, stages)


def _finish(stage: Stage, key: Method, workdir: Workdir) -> Variables:
    """The stage's weights. Once it has ended they come from `model/`, whatever has become of its checkpoints."""
    if workdir.has_finished(key, stage.epochs):
        log.info(f"{stage.name}: its {stage.epochs} epochs are done")
        return workdir.saved_variables(key)
    variables = train(stage, workdir.stage_dir(key), workdir.log_dir(key))
    workdir.record_finished(weights_digest(variables), stage.epochs)
    return variables


def _train_upsamplers(model: SavedModel, stages: Stages, workdir: Workdir) -> SavedModel:
    """Gives `model` each upsampler asked for so far, redoing those of an earlier base model."""
    _adopt_base_model(model, workdir)
    for key, entry in sorted(workdir.upsamplers.items()):
        variables = _finish(stages.two(model, key, entry["epochs"]), key, workdir)
        trained = TrainedUpsampler(stages.config.stage2.block, variables)
        model = replace(model, upsamplers={**model.upsamplers, key: trained})
    return model


@on_leader
def _adopt_base_model(model: SavedModel, workdir: Workdir) -> None:
    """Drops what belongs to another base model, and saves this one so that it is usable while stage two runs."""
    base_model = weights_digest(model.variables)
    if saved_digests(workdir.path / "model").get(DENSE) != base_model:
        forget_results(workdir.path)
        save_model(replace(model, own=DENSE), workdir.path / "model")
    for key, entry in workdir.upsamplers.items():
        if entry["backbone"] != base_model:
            if workdir.stage_dir(key).exists():
                log.info(f"Stage one's weights have changed, so {key} is trained again.")
                remove_tree(workdir.stage_dir(key))
            workdir.update_upsampler(key, base_model=base_model)
