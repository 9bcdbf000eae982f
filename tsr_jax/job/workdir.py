"""The work directory's record of what it was trained on, so that it is never reused for something else."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tsr_jax.digest import digest_of
from tsr_jax.errors import InputError
from tsr_jax.files import read_text, read_versioned, resolved, write_json
from tsr_jax.hosts import on_leader
from tsr_jax.job.continuing import OF_THE_MACHINE, recorded_settings
from tsr_jax.job.prepare import CheckedCorpus
from tsr_jax.job.saved_weights import Finished, losses, read_finished, stage_dir
from tsr_jax.models.base_model import Variables
from tsr_jax.models.catalog import DENSE, Method
from tsr_jax.models.resnet import DEPTHS
from tsr_jax.progress import log
from tsr_jax.saved.folder import (
    describe,
    load_model,
    read_description,
    saved_digests,
    upgrade_description,
    weights_digest,
)
from tsr_jax.saved.model import SavedModel
from tsr_jax.settings.request import Request, flatten
from tsr_jax.training.checkpoints import last_epoch

FORMAT = 2
# These do not change a result that exists already. Paths are among them, since we compare what they hold.
FREE_SETTINGS = OF_THE_MACHINE | {"factor", "stage1.epochs", "stage2.epochs", "stage2.method"}
MAX_DIFFERENCES = 20


class Workdir:
    def __init__(self, path: Path):
        self.path = path

    @property
    @on_leader
    def record(self) -> dict[str, Any]:
        file = self.path / "run.json"
        record = read_versioned(file, FORMAT) if file.exists() else {}
        if record.get("format") == 1:
            record["model"] = upgrade_description(record["model"], record)
        return record

    @on_leader
    def started_record(self) -> dict[str, Any]:
        """The record, if the run has trained anything. Until then it binds nothing."""
        is_started = (self.path / "model").exists() or last_epoch(self.stage_dir())
        return self.record if is_started else {}

    def stage_dir(self, key: Method = DENSE) -> Path:
        return stage_dir(self.path, key)

    def log_dir(self, key: Method = DENSE) -> Path:
        return self.path / "tensorboard" / self.stage_dir(key).name

    @property
    def upsamplers(self) -> dict[Method, dict[str, Any]]:
        """For each: the `epochs` asked for, and the digest of the `base model` that its checkpoints belong to."""
        return {Method(*entry["key"]): entry for entry in self.record.get("upsamplers", [])}

    @on_leader
    def update_upsampler(self, key: Method, **changes: Any) -> None:
        entries = self.upsamplers
        entries.setdefault(key, {"key": key, "backbone": ""}).update(changes)
        write_json(self.path / "run.json", self.record | {"upsamplers": [*entries.values()]})

    @on_leader
    def has_finished(self, key: Method, epochs: int) -> bool:
        """Whether `model/` holds the weights with which this stage ended after so many epochs."""
        return self.record["finished"].get(saved_digests(self.path / "model").get(key)) == epochs

    @on_leader
    def saved_variables(self, key: Method) -> Variables:
        model = load_model(self.path / "model")
        return model.variables if key == DENSE else model.upsamplers[key].variables

    @on_leader
    def record_finished(self, digest: str, epochs: int) -> None:
        record = self.record
        record["finished"][digest] = epochs
        write_json(self.path / "run.json", record)

    @on_leader
    def adopt(
        self,
        request: Request,
        checked: CheckedCorpus,
        model: SavedModel,
        start: SavedModel | None,
        keys: Sequence[Method],
    ) -> None:
        """Records a job that trains the upsamplers of `keys`, after refusing one that does not continue this run."""
        settings = flatten(request.config)
        settings["init"] = f"weights {weights_digest(start.variables)}" if start else ""
        if settings["model.code"]:
            settings["model.code"] = f"code {digest_of(read_text(Path(settings['model.code'])))}"
        upsamplers = []
        finished = {}
        if self.started_record():
            finished = read_finished(self.path, self.record, start)
            epochs = {DENSE: settings["stage1.epochs"]} | dict.fromkeys(keys, settings["stage2.epochs"])
            if changes := self._changes(settings, checked, finished, epochs):
                only_stage_two = all(change.startswith("stage2.") for change in changes)
                raise InputError(
                    f"{self.path} holds a run that differs from this one:\n{list_changes(changes)}\n"
                    + self._advice(request, checked, model, only_stage_two)
                )
            upsamplers = self.record["upsamplers"]
        elif self.record:
            log.info(f"{self.path} holds no checkpoint yet, so it starts afresh.")
        record = {
            "format": FORMAT,
            "config": request.bundled_name,
            "chosen": sorted(request.chosen),
            "settings": settings,
            "upsamplers": upsamplers,
            "finished": finished,
            "model": describe(model),
            "corpus": checked.fingerprint(),
        }
        write_json(self.path / "run.json", record)

    def setting_changes(self, settings: dict[str, Any]) -> list[str]:
        before = recorded_settings(self.record)
        return [f"{name}: {before[name]!r} -> {now!r}" for name, now in settings.items() if before[name] != now]

    def corpus_changes(self, corpus: dict[str, dict[str, str]]) -> list[str]:
        before = self.record["corpus"]
        changes = [f"{clip} was removed" for clip in before if clip not in corpus]
        for clip, now in corpus.items():
            if clip not in before:
                changes.append(f"{clip} was added")
                continue
            changes += [
                f"{clip}: the video was replaced" if part == "video" else f"{clip}: {part} {was!r} -> {now[part]!r}"
                for part, was in before[clip].items()
                if was != now[part]
            ]
        return changes

    def _changes(
        self, settings: dict[str, Any], checked: CheckedCorpus, finished: Finished, epochs: dict[Method, int]
    ) -> list[str]:
        """Each way in which a job that trains stages for these `epochs` would not continue this run."""
        saved = saved_digests(self.path / "model")
        in_stage_two = any(last_epoch(self.stage_dir(key)) or saved.get(key) in finished for key in self.upsamplers)
        binding = {name for name in settings.keys() - FREE_SETTINGS if in_stage_two or not name.startswith("stage2.")}
        changes = self.setting_changes({name: settings[name] for name in sorted(binding)})
        for key, asked in epochs.items():
            if asked < (done := last_epoch(self.stage_dir(key))):
                name = "stage1.epochs" if key == DENSE else "stage2.epochs"
                changes.append(f"{name}: {done} are trained already, more than {asked}")
        if self.record["settings"]["stage1.epochs"] == 0 < epochs[DENSE]:
            changes.append(f"stage1.epochs: 0 -> {epochs[DENSE]}, and the base model here is frozen")
        else:
            changes += losses(self.path, finished, epochs)
        return changes + self.corpus_changes(checked.fingerprint())

    def _advice(self, request: Request, checked: CheckedCorpus, model: SavedModel, only_stage_two: bool) -> str:
        names = (resolved(self.path).with_name(f"{resolved(self.path).name}-{n}") for n in itertools.count(2))
        new = next(name for name in names if not name.exists())
        afresh = f"To start afresh in a new directory:\n  {request.command(new, {})}"
        old = read_description(self.record["model"])
        resized = old.preprocessing.size != model.preprocessing.size
        if old.architecture != model.architecture or (resized and model.architecture.extractor not in DEPTHS):
            return f"The last checkpoint does not fit the new network. {afresh}"
        if checked.leaks(old.history):
            return f"The last checkpoint was trained on clips that are now held out. {afresh}"
        if only_stage_two and (self.path / "model").exists():
            overrides = {"init": str(self.path), "stage1.epochs": "0"}
        else:
            overrides = {"init": str(self.stage_dir() if last_epoch(self.stage_dir()) else self.path)}
        origin = "model" if overrides["init"] == str(self.path) else "last checkpoint"
        return f"To start a new directory from its {origin}:\n  {request.command(new, overrides)}\n{afresh}"


def list_changes(changes: list[str]) -> str:
    more = [f"and {len(changes) - MAX_DIFFERENCES} more"] * (len(changes) > MAX_DIFFERENCES)
    return "\n".join(f"  {change}" for change in changes[:MAX_DIFFERENCES] + more)
