"""One stage's Orbax checkpoints: the last two, and the best two by dev WER. Only the leader may use them."""

import contextlib
import functools
import itertools
import logging
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from orbax.checkpoint import checkpoint_managers as policies

from tsr_jax.errors import InputError
from tsr_jax.files import check_format, read_json, resolved
from tsr_jax.models.base_model import Variables
from tsr_jax.training.mesh import to_host
from tsr_jax.training.state import TrainState

FORMAT = 1
ITEMS = ("variables", "rest")


def _rank(record: dict[str, Any]) -> tuple[bool, float, int]:
    """Higher is better. Ties go to the later epoch, as does everything when there is no dev split."""
    return record["candidate"], -(record["dev_wer"] or 0), record["epoch"]


def _checksum(tree: Any) -> int:
    checksum = 0
    for leaf in jax.tree.leaves(tree):
        checksum = zlib.crc32(np.ascontiguousarray(leaf).data, checksum)
    return checksum


def _cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return str(error).partition(" [")[0].partition("\n")[0][-200:]


class Checkpoints:
    """Checkpoints are numbered by the steps that they have finished."""

    def __init__(self, folder: Path, read_only: bool = False):
        self._folder = folder
        self._read_only = read_only

    @functools.cached_property
    def _manager(self) -> ocp.CheckpointManager:
        # The runner-up is kept in case the best is also the newest, and is lost.
        best = policies.BestN(get_metric_fn=_rank, n=2, keep_checkpoints_without_metrics=False)
        alone = ocp.options.MultiprocessingOptions(active_processes={0})
        options = ocp.CheckpointManagerOptions(
            best_fn=_rank,
            preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(2), best]),
            create=False,
            cleanup_tmp_directories=not self._read_only,
            multiprocessing_options=alone,
        )
        handlers = {item: ocp.StandardCheckpointHandler(multiprocessing_options=alone) for item in ITEMS}
        if not self._read_only:
            self._folder.mkdir(exist_ok=True)
        try:
            return ocp.CheckpointManager(resolved(self._folder), options=options, item_handlers=handlers)
        except ValueError as error:
            # Orbax reads every checkpoint's JSON records here, and does not say which one failed.
            steps = sorted(int(entry.name) for entry in self._folder.iterdir() if entry.name.isdecimal())
            for step, name in itertools.product(reversed(steps), ("_CHECKPOINT_METADATA", "metrics/metrics")):
                try:
                    read_json(self._folder / str(step) / name)
                except (InputError, FileNotFoundError):
                    raise self._damaged(step, f"{name} cannot be read") from error
            raise

    def __enter__(self) -> "Checkpoints":
        # Orbax logs a traceback for each failure that it also raises.
        self._absl_level = logging.getLogger("absl").level
        logging.getLogger("absl").setLevel(logging.CRITICAL + 1)
        return self

    def __exit__(self, failure: type | None, *_: object) -> None:
        if "_manager" in vars(self):
            # A failed write has been reported already, or gives way to the error that is on its way.
            with contextlib.suppress(Exception):
                self._manager.close()
        logging.getLogger("absl").setLevel(self._absl_level)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Orbax passes on whatever its storage drivers raise.
            raise InputError(
                f"{self._folder}: a checkpoint could not be written ({_cause(error)}). Once that is mended, the same "
                "command continues from the last whole one"
            ) from error

    def _damaged(self, step: int, cause: str) -> InputError:
        return InputError(
            f"{self._folder / str(step)}: this checkpoint is damaged ({cause}). Delete that folder, and the same "
            "command continues from the last whole one"
        )

    def last_step(self) -> int:
        return (self._manager.latest_step() or 0) if self._folder.exists() else 0

    def best_step(self) -> int:
        self.settle(wait=True)
        return self._manager.best_step() or 0

    def record(self, step: int) -> dict[str, Any]:
        """The `epoch` that the step is in, whether it is a `candidate` for the model, and its `dev_wer`."""
        record = self._manager.metrics(step)
        if not record:
            raise self._damaged(step, "its record cannot be read")
        return check_format(record, FORMAT, self._folder / str(step))

    def settle(self, wait: bool) -> None:
        """Raises an error if a write has failed."""
        with self._writing():
            if wait:
                self._manager.wait_until_finished()
            else:
                self._manager.check_for_errors()

    def resume_step(self, total: int) -> int:
        """The step to continue from, in a stage of `total` steps."""
        if self.last_step() == total and not self.record(total)["candidate"]:
            # A longer run saved this in passing, so it was never scored.
            self._manager.delete(total)
        return self.last_step()

    def save(self, state: TrainState, epoch: int, candidate: bool, dev_wer: float | None = None) -> None:
        """Returns once the state is copied; the rest happens in the background."""
        self.settle(wait=True)
        step, variables, optimiser = to_host(state)
        items = {"variables": variables, "rest": {"step": step, "optimiser": optimiser}}
        record = {"format": FORMAT, "epoch": epoch, "candidate": candidate, "dev_wer": dev_wer}
        with self._writing():
            self._manager.save(
                int(step),
                args=ocp.args.Composite(**{name: ocp.args.StandardSave(tree) for name, tree in items.items()}),
                metrics=record | {f"{name}_crc": _checksum(tree) for name, tree in items.items()},
            )

    def variables(self, step: int, like: Variables) -> Variables:
        return self._restore(step, "variables", like)

    def state(self, step: int, like: TrainState) -> TrainState:
        rest = self._restore(step, "rest", {"step": like.step, "optimiser": like.optimiser})
        return TrainState(rest["step"], self.variables(step, like.variables), rest["optimiser"])

    def _restore(self, step: int, item: str, like: Any) -> Any:
        expected = self.record(step)[f"{item}_crc"]
        on_host = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), like)
        request = ocp.args.Composite(**{item: ocp.args.StandardRestore(on_host)})
        try:
            tree = self._manager.restore(step, args=request)[item]
        except Exception as error:
            raise self._damaged(step, _cause(error)) from error
        if _checksum(tree) != expected:
            raise self._damaged(step, "its checksum does not match")
        return tree


def last_epoch(folder: Path) -> int:
    """The epoch that a stage's newest checkpoint is in, from 1, or 0 if it has none."""
    with Checkpoints(folder, read_only=True) as checkpoints:
        step = checkpoints.last_step()
        return checkpoints.record(step)["epoch"] if step else 0


def scored_epoch(folder: Path) -> int:
    """The epoch that a stage's newest checkpoint ends and was scored at, or 0 if it is no such checkpoint."""
    with Checkpoints(folder, read_only=True) as checkpoints:
        step = checkpoints.last_step()
        return checkpoints.record(step)["epoch"] if step and checkpoints.record(step)["candidate"] else 0
