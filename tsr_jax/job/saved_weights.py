"""The weights in a work directory's `model/`, which may be all that is left of a stage whose checkpoints are gone."""

from collections.abc import Mapping

from tsr_jax.job.workdir import Workdir
from tsr_jax.methods import BASE_MODEL, WeightsKey
from tsr_jax.saved.folder import saved_digests, weights_digest
from tsr_jax.saved.model import SavedModel
from tsr_jax.training.checkpoints import last_epoch, scored_epoch

# For weights that a run has trained, by their digest: the epochs of the stage when it ended with them.
Finished = dict[str, int]


def epochs_setting(key: WeightsKey) -> str:
    return "stage1.epochs" if key == BASE_MODEL else "stage2.epochs"


def read_finished(workdir: Workdir, start: SavedModel | None) -> Finished:
    """What the record says of its weights. Format 1 says only which epochs were last asked for."""
    if "finished" in workdir.record:
        return workdir.record["finished"]
    asked = {key: entry["epochs"] for key, entry in workdir.upsamplers.items()}
    asked[BASE_MODEL] = workdir.record["settings"]["stage1.epochs"]
    inherited = {weights_digest(each.variables) for each in start.upsamplers.values()} if start else set()
    finished = {}
    for key, digest in saved_digests(workdir.model_dir).items():
        if key in asked and digest not in inherited:
            folder = workdir.stage_dir(key)
            is_under_way = last_epoch(folder) and scored_epoch(folder) != asked[key]
            finished[digest] = 0 if is_under_way else asked[key]
    return finished


def losses(workdir: Workdir, finished: Finished, asked: Mapping[WeightsKey, int]) -> list[str]:
    """Why training each stage for the epochs `asked` would replace saved weights without continuing from them."""
    reasons = []
    for key, digest in saved_digests(workdir.model_dir).items():
        epochs = asked.get(key)
        if not epochs:
            continue
        folder = workdir.stage_dir(key)
        if key == BASE_MODEL and digest not in finished:
            reasons.append("model/ holds weights that this run did not train")
        elif digest in finished and finished[digest] != epochs and not last_epoch(folder):
            reasons.append(
                f"{epochs_setting(key)}: {finished[digest]} -> {epochs}, but {folder.name}/ has no checkpoint to "
                "continue from, and training afresh would replace the weights in model/"
            )
    return reasons
