"""One stage's Orbax checkpoints: the last two, and the best by dev WER."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from orbax.checkpoint import checkpoint_managers as policies

from tsr_jax.models.backbone import Variables
from tsr_jax.training.state import TrainState


def _rank(metrics: dict[str, float]) -> tuple[float, float]:
    """Higher is better. Ties go to the later epoch, as does everything when there is no dev split."""
    return -metrics.get("dev_wer", 0), metrics["epoch"]


class Checkpoints:
    """Checkpoints are numbered by the epochs they have finished."""

    def __init__(self, folder: Path, read_only: bool = False):
        keep = policies.AnyPreservationPolicy([policies.LatestN(2), policies.BestN(get_metric_fn=_rank, n=1)])
        options = ocp.CheckpointManagerOptions(
            best_fn=_rank, preservation_policy=keep, read_only=read_only, cleanup_tmp_directories=not read_only
        )
        self._manager = ocp.CheckpointManager(folder.absolute(), options=options, item_names=("variables", "rest"))

    def __enter__(self) -> "Checkpoints":
        return self

    def __exit__(self, *_: object) -> None:
        self._manager.close()

    def last_epoch(self) -> int:
        return self._manager.latest_step() or 0

    def best_epoch(self) -> int:
        self._manager.wait_until_finished()
        return self._manager.best_step() or 0

    def save(self, epoch: int, state: TrainState, dev_wer: float | None) -> None:
        # A copy on the host, since the next step overwrites the donated state while this is being written.
        state = jax.tree.map(np.array, state)
        items = ocp.args.Composite(
            variables=ocp.args.StandardSave(state.variables),
            rest=ocp.args.StandardSave({"step": state.step, "optimiser": state.optimiser}),
        )
        self._manager.save(
            epoch, args=items, metrics={"epoch": epoch} | ({} if dev_wer is None else {"dev_wer": dev_wer})
        )

    def variables(self, epoch: int, like: Variables) -> Variables:
        return self._restore(epoch, "variables", like)

    def state(self, epoch: int, like: TrainState) -> TrainState:
        rest = self._restore(epoch, "rest", {"step": like.step, "optimiser": like.optimiser})
        return TrainState(rest["step"], self.variables(epoch, like.variables), rest["optimiser"])

    def _restore(self, epoch: int, item: str, like: Any) -> Any:
        on_host = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), like)
        return self._manager.restore(epoch, args=ocp.args.Composite(**{item: ocp.args.StandardRestore(on_host)}))[item]
