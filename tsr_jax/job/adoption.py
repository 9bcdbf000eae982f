"""Starting a job in a work directory, which is never reused for something else than it was trained on."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tsr_jax.defaults import flatten
from tsr_jax.digest import digest_of
from tsr_jax.errors import InputError
from tsr_jax.files import read_text, resolved
from tsr_jax.job.continuing import OF_THE_MACHINE
from tsr_jax.job.differences import corpus_changes, list_changes, setting_changes
from tsr_jax.job.inputs import Inputs
from tsr_jax.job.saved_weights import Finished, epochs_setting, losses, read_finished
from tsr_jax.job.workdir import FORMAT, Workdir
from tsr_jax.methods import BASE_MODEL, WeightsKey
from tsr_jax.models.resnet import DEPTHS
from tsr_jax.progress import log
from tsr_jax.saved.folder import describe, read_description, saved_digests, weights_digest
from tsr_jax.saved.model import SavedModel
from tsr_jax.training.checkpoints import last_epoch

# These do not change a result that exists already. Paths are among them, since we compare what they hold.
FREE_SETTINGS = OF_THE_MACHINE | {"factor", "stage1.epochs", "stage2.epochs", "stage2.method"}


def record_for(inputs: Inputs, model: SavedModel, keys: Sequence[WeightsKey]) -> dict[str, Any]:
    """The `run.json` of a job that trains the upsamplers of `keys`. One that does not continue the run is refused."""
    workdir = inputs.workdir
    workdir.refuse_stale_record()
    settings = _settings_to_record(inputs)
    upsamplers = {}
    finished = {}
    if workdir.is_started():
        upsamplers = workdir.upsamplers
        finished = read_finished(workdir, inputs.start)
        epochs = {BASE_MODEL: settings["stage1.epochs"]} | dict.fromkeys(keys, settings["stage2.epochs"])
        changes = _binding_setting_changes(workdir, settings, finished) + _epoch_changes(workdir, epochs, finished)
        changes += corpus_changes(workdir.record, inputs.checked.fingerprint())
        if changes:
            only_stage_two = all(change.startswith("stage2.") for change in changes)
            advice = _advice(inputs, model, only_stage_two)
            raise InputError(
                f"{workdir.path} holds a run that differs from this one:\n{list_changes(changes)}\n{advice}"
            )
    elif workdir.record:
        log.info(f"{workdir.path} holds no checkpoint yet, so it starts afresh.")
    for key in keys:
        entry = upsamplers.setdefault(key, {"key": key.as_stored(), "backbone": ""})
        entry["epochs"] = settings["stage2.epochs"]
    return {
        "format": FORMAT,
        "config": inputs.request.bundled_name,
        "chosen": sorted(inputs.request.chosen),
        "settings": settings,
        "upsamplers": list(upsamplers.values()),
        "finished": finished,
        "model": describe(model),
        "corpus": inputs.checked.fingerprint(),
    }


def _settings_to_record(inputs: Inputs) -> dict[str, Any]:
    settings = flatten(inputs.request.config)
    settings["init"] = f"weights {weights_digest(inputs.start.variables)}" if inputs.start else ""
    if settings["model.code"]:
        settings["model.code"] = f"code {digest_of(read_text(Path(settings['model.code'])))}"
    return settings


def _binding_setting_changes(workdir: Workdir, settings: dict[str, Any], finished: Finished) -> list[str]:
    saved = saved_digests(workdir.model_dir)
    is_in_stage_two = any(
        last_epoch(workdir.stage_dir(key)) or saved.get(key) in finished for key in workdir.upsamplers
    )
    binding = sorted(settings.keys() - FREE_SETTINGS)
    if not is_in_stage_two:
        binding = [name for name in binding if not name.startswith("stage2.")]
    return setting_changes(workdir.record, {name: settings[name] for name in binding})


def _epoch_changes(workdir: Workdir, epochs: dict[WeightsKey, int], finished: Finished) -> list[str]:
    """Each way in which training the stages for these `epochs` would not continue the run."""
    changes = []
    for key, asked in epochs.items():
        done = last_epoch(workdir.stage_dir(key))
        if asked < done:
            changes.append(f"{epochs_setting(key)}: {done} are trained already, more than {asked}")
    if workdir.record["settings"]["stage1.epochs"] == 0 < epochs[BASE_MODEL]:
        return [*changes, f"stage1.epochs: 0 -> {epochs[BASE_MODEL]}, and the base model here is frozen"]
    return changes + losses(workdir, finished, epochs)


def _advice(inputs: Inputs, model: SavedModel, only_stage_two: bool) -> str:
    """The commands that start this job in a new directory."""
    workdir = inputs.workdir
    new = _unused_neighbour(workdir.path)
    afresh = f"To start afresh in a new directory:\n  {inputs.request.command(new, {})}"
    old = read_description(workdir.record["model"])
    is_resized = old.preprocessing.size != model.preprocessing.size
    if old.architecture != model.architecture or (is_resized and model.architecture.extractor not in DEPTHS):
        return f"The last checkpoint does not fit the new network. {afresh}"
    if inputs.checked.leaks(old.history):
        return f"The last checkpoint was trained on clips that are now held out. {afresh}"
    origin = "model"
    overrides: dict[str, object] = {"init": str(workdir.path)}
    if only_stage_two and workdir.model_dir.exists():
        overrides["stage1.epochs"] = 0
    elif last_epoch(workdir.stage_dir()):
        origin = "last checkpoint"
        overrides["init"] = str(workdir.stage_dir())
    return f"To start a new directory from its {origin}:\n  {inputs.request.command(new, overrides)}\n{afresh}"


def _unused_neighbour(path: Path) -> Path:
    path = resolved(path)
    names = (path.with_name(f"{path.name}-{number}") for number in itertools.count(2))
    return next(name for name in names if not name.exists())
