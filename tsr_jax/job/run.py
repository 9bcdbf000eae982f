"""The whole job."""

from dataclasses import replace
from pathlib import Path

import jax

from tsr_jax.files import read_json, remove_tree
from tsr_jax.hosts import on_leader
from tsr_jax.inference.folder import Model, save_model, weights_digest
from tsr_jax.inference.recognizer import Recognizer
from tsr_jax.job.claim import claim
from tsr_jax.job.evaluation import Row, evaluate, forget_results
from tsr_jax.job.inputs import open_inputs
from tsr_jax.job.stages import Stages
from tsr_jax.job.workdir import Workdir
from tsr_jax.models.catalog import TrainedUpsampler
from tsr_jax.progress import log
from tsr_jax.runtime import compute_dtype
from tsr_jax.settings import Request
from tsr_jax.training.loop import train


def run(request: Request, path: Path) -> list[Row]:
    """Does whatever the work directory still lacks, and gives its results."""
    dtype = compute_dtype(request.config.precision)
    devices = f"{jax.device_count()} x " * (jax.device_count() > 1) + jax.local_devices()[0].device_kind
    log.info(f"Work directory: {path}. Running on {devices} in {dtype}.")
    inputs = open_inputs(request, path)
    config, checked, model = inputs.request.config, inputs.checked, inputs.plan_model()

    with claim(path, "run.json"):
        workdir = Workdir(path)
        workdir.adopt(inputs.request, checked, model, inputs.start)
        if config.factor > 1 and config.stage2.epochs:
            workdir.update_tsrnet(config.factor, epochs=config.stage2.epochs)
        stages = Stages(config, checked.corpus, checked.store(config.data), inputs.code)

        if config.stage1.epochs:
            variables = train(stages.one(model, inputs.start), workdir.stage_dir(1), workdir.log_dir(1))
            model = replace(model, variables=variables)
        model = _train_tsrnets(model, stages, workdir)
        model = replace(model, factor=config.factor if ("tsrnet", config.factor) in model.upsamplers else 1)
        on_leader(save_model)(model, path / "model")

        recognizer = Recognizer(model, inputs.code, config.precision)
        return evaluate(recognizer, checked.corpus, stages.store, [config.factor], path, reuse=True)


def _train_tsrnets(model: Model, stages: Stages, workdir: Workdir) -> Model:
    """Gives `model` a TSRNet for each factor asked for so far, redoing those of an earlier backbone."""
    _adopt_backbone(model, workdir)
    for factor, entry in sorted(workdir.tsrnets.items()):
        variables = train(
            stages.two(model, factor, entry["epochs"]), workdir.stage_dir(factor), workdir.log_dir(factor)
        )
        trained = TrainedUpsampler(stages.config.stage2.block, variables)
        model = replace(model, upsamplers={**model.upsamplers, ("tsrnet", factor): trained})
    return model


@on_leader
def _adopt_backbone(model: Model, workdir: Workdir) -> None:
    """Drops what belongs to another backbone, and saves this one so that it is usable while stage two runs."""
    backbone, folder = weights_digest(model.variables), workdir.path / "model"
    if not (folder / "model.json").exists() or backbone not in read_json(folder / "model.json")["weights"]:
        forget_results(workdir.path)
        save_model(replace(model, factor=1), folder)
    for factor, entry in workdir.tsrnets.items():
        if entry["backbone"] != backbone:
            if workdir.stage_dir(factor).exists():
                log.info(f"Stage one's weights have changed, so the TSRNet for factor {factor} is trained again.")
                remove_tree(workdir.stage_dir(factor))
            workdir.update_tsrnet(factor, backbone=backbone)
