"""A work directory: where its parts lie, and `run.json`, its record of what it was trained on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tsr_jax.errors import InputError
from tsr_jax.files import is_remote, read_versioned, write_json
from tsr_jax.methods import BASE_MODEL, PAPERS_METHOD, WeightsKey
from tsr_jax.models.base_model import Variables
from tsr_jax.saved.folder import load_model, saved_digests, upgrade_description
from tsr_jax.training.checkpoints import last_epoch

FORMAT = 2


@dataclass
class Workdir:
    """Every host holds the record and changes it alike. The methods that touch files are for the leader alone."""

    path: Path
    record: dict[str, Any]  # empty for a new directory
    stamp: int | None  # tells whether another job has written the record since it was read

    def stage_dir(self, key: WeightsKey = BASE_MODEL) -> Path:
        """That of stage one's checkpoints, or of an upsampler's."""
        if key == BASE_MODEL:
            return self.path / "stage1"
        # The paper's method goes by its factor alone.
        return self.path / f"stage2-{key.file_stem.removeprefix(f'{PAPERS_METHOD}-')}"

    def log_dir(self, key: WeightsKey) -> Path:
        return self.path / "tensorboard" / self.stage_dir(key).name

    @property
    def model_dir(self) -> Path:
        return self.path / "model"

    @property
    def upsamplers(self) -> dict[WeightsKey, dict[str, Any]]:
        """For each: the `epochs` asked for, and as `backbone` the digest of the base model that it is trained on."""
        return {WeightsKey.from_stored(*entry["key"]): entry for entry in self.record.get("upsamplers", [])}

    def save(self) -> None:
        write_json(self.path / "run.json", self.record)

    def is_started(self) -> bool:
        """Whether the run has trained anything. Until then its record binds nothing."""
        return bool(self.record) and (self.model_dir.exists() or last_epoch(self.stage_dir()) > 0)

    def refuse_stale_record(self) -> None:
        """The record is read before the corpus is checked, and the directory is locked only after that."""
        if _stamp(self.path / "run.json") != self.stamp:
            raise InputError(f"{self.path}: another job has just run in this work directory. Run the command again")

    def has_finished(self, key: WeightsKey, epochs: int) -> bool:
        """Whether `model/` holds the weights with which this stage ended after so many epochs."""
        digest = saved_digests(self.model_dir).get(key)
        return self.record["finished"].get(digest) == epochs

    def saved_variables(self, key: WeightsKey) -> Variables:
        model = load_model(self.model_dir)
        return model.variables if key == BASE_MODEL else model.upsamplers[key].variables


def open_workdir(path: Path) -> Workdir:
    file = path / "run.json"
    stamp = _stamp(file)
    record = read_versioned(file, FORMAT) if file.exists() else {}
    if record.get("format") == 1:
        record["model"] = upgrade_description(record["model"], record)
    return Workdir(path, record, stamp)


def _stamp(file: Path) -> int | None:
    """A bucket has no lock either, so two jobs must never share a work directory there."""
    return None if is_remote(file) or not file.exists() else file.stat().st_mtime_ns
