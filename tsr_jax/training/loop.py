"""The training loop, which both stages share."""

import functools
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import optax
from tensorboardX import SummaryWriter

from tsr_jax.data.batches import Batches
from tsr_jax.data.parallel import in_order
from tsr_jax.errors import InputError, name_some
from tsr_jax.models.backbone import Variables
from tsr_jax.progress import log, progress_bar
from tsr_jax.training.checkpoints import Checkpoints
from tsr_jax.training.state import TrainState, create_state
from tsr_jax.training.steps import Metrics, Objective, create_train_step

# Reading a step's metrics this much later keeps the device busy meanwhile.
STEPS_IN_FLIGHT = 2


@dataclass(frozen=True)
class Stage:
    name: str
    objective: Objective
    optimiser: optax.GradientTransformation
    initialise: Callable[[], Variables]
    shapes: Variables  # of what `initialise` gives
    frozen: Variables | None
    batches: Batches
    clip_ids: Sequence[str]
    epochs: int
    save_every: int
    dev_wer: Callable[[Variables], float] | None
    dev_label: str
    seed: int
    workers: int


class _Tally:
    """The losses of an epoch, and the clips left out of them."""

    def __init__(self, stage: Stage):
        self.stage = stage
        self.losses: list[float] = []
        self.left_out: set[str] = set()

    def add(self, step: int, metrics: Metrics) -> None:
        loss, finite, left_out = jax.device_get(metrics)
        self.losses.append(float(loss))
        if finite and not left_out.any():
            return
        ids = [self.stage.clip_ids[clip.clip] for clip in self.stage.batches.plan.clips(step)]
        if not finite:
            raise InputError(
                f"{self.stage.name}, step {step + 1}: the {'gradient' if np.isfinite(loss) else 'loss'} is not finite "
                f"on the clips {', '.join(ids)}. Nothing from this step was saved. Check those clips, or lower the "
                "learning rate"
            )
        self.left_out.update(clip for clip, missed in zip(ids, left_out, strict=True) if missed)


def train(stage: Stage, checkpoint_dir: Path, log_dir: Path) -> Variables:
    """Continues the stage up to its last epoch, and gives the best variables by dev WER, or else the last."""
    with Checkpoints(checkpoint_dir) as checkpoints:
        done = checkpoints.last_epoch()
        if done < stage.epochs:
            with SummaryWriter(str(log_dir), purge_step=done * stage.batches.plan.steps_per_epoch + 1) as board:
                _run_epochs(stage, done, checkpoints, board)
        best = checkpoints.best_epoch()
        reason = "the best on dev" if stage.dev_wer else "the last, as there is no dev split"
        log.info(f"{stage.name}: keeping epoch {best} of {stage.epochs}, {reason}")
        return checkpoints.variables(best, like=stage.shapes)


def _first_state(stage: Stage, done: int, checkpoints: Checkpoints) -> TrainState:
    create = functools.partial(create_state, stage.optimiser)
    if not done:
        return jax.jit(create)(stage.initialise())
    log.info(f"{stage.name}: continuing after epoch {done}")
    return jax.device_put(checkpoints.state(done, like=jax.eval_shape(create, stage.shapes)))


def _run_epochs(stage: Stage, done: int, checkpoints: Checkpoints, board: SummaryWriter) -> None:
    state = _first_state(stage, done, checkpoints)
    train_step = create_train_step(stage.objective, stage.optimiser)
    key, frozen = jax.random.key(stage.seed), jax.device_put(stage.frozen)
    per_epoch = stage.batches.plan.steps_per_epoch
    steps = range(done * per_epoch, stage.epochs * per_epoch)
    batches = in_order(stage.batches.load, steps, stage.workers)
    started = time.monotonic()
    with progress_bar(None, stage.name, "step", total=steps.stop, initial=steps.start, smoothing=0.02) as bar:
        for epoch in range(done + 1, stage.epochs + 1):
            tally = _Tally(stage)
            in_flight: deque[tuple[int, Metrics]] = deque()
            for step in range((epoch - 1) * per_epoch, epoch * per_epoch):
                state, metrics = train_step(state, frozen, next(batches), key)
                in_flight.append((step, metrics))
                while len(in_flight) > (STEPS_IN_FLIGHT if step + 1 < epoch * per_epoch else 0):
                    tally.add(*in_flight.popleft())
                    bar.set_postfix_str(f"epoch {epoch}, loss {tally.losses[-1]:.3f}", refresh=False)
                    bar.update()

            line = f"{stage.name}, epoch {epoch}/{stage.epochs}: loss {np.mean(tally.losses):.3f}"
            board.add_scalar("loss", np.mean(tally.losses), epoch * per_epoch)
            board.add_scalar("clips_without_ctc_path", len(tally.left_out), epoch * per_epoch)
            saving = epoch % stage.save_every == 0 or epoch == stage.epochs
            if saving:
                dev_wer = stage.dev_wer(state.variables) if stage.dev_wer else None
                checkpoints.save(epoch, state, dev_wer)
                if dev_wer is not None:
                    line += f", {stage.dev_label} {dev_wer:.1f}"
                    board.add_scalar(stage.dev_label.replace(" ", "_"), dev_wer, epoch * per_epoch)
            if tally.left_out:
                line += f"; {len(tally.left_out)} too short for a CTC path: {name_some(sorted(tally.left_out), 3)}"
            if saving or tally.left_out:
                log.info(f"{line} ({time.monotonic() - started:.0f} s)")
