"""The weights in a work directory's `model/`, which may be all that is left of a stage whose checkpoints are gone."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tsr_jax.models.catalog import DENSE, Method
from tsr_jax.saved.folder import saved_digests, weights_digest
from tsr_jax.saved.model import SavedModel
from tsr_jax.training.checkpoints import last_epoch, scored_epoch

# For weights that a run has trained, by their digest: the epochs of the stage when it ended with them.
Finished = dict[str, int]


def stage_dir(workdir: Path, key: Method = DENSE) -> Path:
    """That of stage one's checkpoints, or of an upsampler's."""
    if key == DENSE:
        return workdir / "stage1"
    return workdir / (f"stage2-x{key.factor}" if key.factor else f"stage2-{key.name}")


def read_finished(workdir: Path, record: Mapping[str, Any], start: SavedModel | None) -> Finished:
    """What a `run.json` says of its weights. Format 1 says only which epochs were last asked for."""
    if "finished" in record:
        return record["finished"]
    asked = {Method(*entry["key"]): entry["epochs"] for entry in record["upsamplers"]}
    asked[DENSE] = record["settings"]["stage1.epochs"]
    inherited = {weights_digest(each.variables) for each in start.upsamplers.values()} if start else set()
    finished = {}
    for key, digest in saved_digests(workdir / "model").items():
        if key in asked and digest not in inherited:
            folder = stage_dir(workdir, key)
            is_under_way = last_epoch(folder) and scored_epoch(folder) != asked[key]
            finished[digest] = 0 if is_under_way else asked[key]
    return finished


def losses(workdir: Path, finished: Finished, asked: Mapping[Method, int]) -> list[str]:
    """Why training each stage for the epochs `asked` would replace saved weights without continuing from them."""
    reasons = []
    for key, digest in saved_digests(workdir / "model").items():
        epochs = asked.get(key)
        if not epochs:
            continue
        folder = stage_dir(workdir, key)
        if key == DENSE and digest not in finished:
            reasons.append("model/ holds weights that this run did not train")
        elif digest in finished and finished[digest] != epochs and not last_epoch(folder):
            setting = "stage1.epochs" if key == DENSE else "stage2.epochs"
            reasons.append(
                f"{setting}: {finished[digest]} -> {epochs}, but {folder.name}/ has no checkpoint to continue from, "
                "and training afresh would replace the weights in model/"
            )
    return reasons
