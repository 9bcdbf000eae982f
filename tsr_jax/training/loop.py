"""The training loop, which both stages share."""

import functools
import itertools
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import optax
from jax.sharding import Mesh

from tsr_jax.data.batches import Batch, Batches
from tsr_jax.errors import InputError, Stopped, name_some
from tsr_jax.hosts import gather, on_leader
from tsr_jax.models.base_model import Variables
from tsr_jax.parallel import in_order
from tsr_jax.progress import log, progress_bar
from tsr_jax.training.board import Scalar, write_scalars
from tsr_jax.training.checkpoints import Checkpoints
from tsr_jax.training.memory import advising, host_memory_for
from tsr_jax.training.mesh import replicate, to_devices, to_host
from tsr_jax.training.state import TrainState, create_state
from tsr_jax.training.steps import Metrics, Objective, create_train_step
from tsr_jax.training.stopping import deferred_signals

# Reading a step's metrics this much later keeps the device busy meanwhile.
STEPS_IN_FLIGHT = 2
# Hosts must agree on where to stop, and asking each other stalls the devices.
STEPS_BETWEEN_POLLS = 8


@dataclass(frozen=True)
class Stage:
    name: str
    objective: Objective
    optimiser: optax.GradientTransformation
    initialise: Callable[[], Variables]
    shapes: Variables  # of what `initialise` gives
    batches: Batches
    mesh: Mesh
    clip_ids: Sequence[str]
    epochs: int
    save_every: int
    save_minutes: float
    dev_wer: Callable[[Variables], float] | None
    dev_label: str
    memory_advice: str
    seed: int
    workers: int
    frozen: Variables | None = None  # the base model's weights, in stage two
    extract_ahead: Callable[[Batch], Batch] | None = None


class _Tally:
    """The losses of an epoch, and the clips left out of them."""

    def __init__(self, stage: Stage):
        self.stage = stage
        self.losses: list[float] = []
        self.left_out: set[str] = set()

    def add(self, step: int, metrics: Metrics) -> None:
        loss, finite, left_out = to_host(metrics)
        self.losses.append(float(loss))
        batches = self.stage.batches
        clips = batches.plan.clips(step)
        ids = [self.stage.clip_ids[clip.clip] for clip in clips]
        if not finite:
            raise InputError(
                f"{self.stage.name}, step {step + 1}: the {'gradient' if np.isfinite(loss) else 'loss'} is not finite "
                f"on the clips {', '.join(ids)}. Nothing from this step was saved. Check those clips, or lower the "
                "learning rate"
            )
        self.left_out.update(itertools.compress(ids, batches.dropped(clips)))
        for row, missed in zip(batches.plan.rows(ids), left_out, strict=True):
            if missed:
                self.left_out.update(row)


def train(stage: Stage, checkpoint_dir: Path, log_dir: Path) -> Variables:
    """Continues the stage up to its last epoch, and gives the best variables by dev WER, or else the last."""
    total = stage.epochs * stage.batches.plan.steps_per_epoch
    with Checkpoints(checkpoint_dir) as checkpoints:
        done = on_leader(checkpoints.resume_step, total)
        if done < total:
            largest = f"{stage.name}: the largest batch, of {stage.batches.plan.shapes[-1].total} frames,"
            with advising(largest, stage.memory_advice):
                _Run(stage, checkpoints, log_dir, done).finish(total)
        return on_leader(_best_variables, stage, checkpoints)


def _best_variables(stage: Stage, checkpoints: Checkpoints) -> Variables:
    best = checkpoints.best_step()
    reason = "the best on dev" if stage.dev_wer else "the last, as there is no dev split"
    log.info(f"{stage.name}: keeping epoch {checkpoints.record(best)['epoch']} of {stage.epochs}, {reason}")
    return checkpoints.variables(best, like=stage.shapes)


class _Run:
    def __init__(self, stage: Stage, checkpoints: Checkpoints, log_dir: Path, done: int):
        self.stage = stage
        self.checkpoints = checkpoints
        self.log_dir = log_dir
        self.done = done
        self.per_epoch = stage.batches.plan.steps_per_epoch
        self.state: TrainState = replicate(self._first_state(), stage.mesh)
        self.frozen, self.seed = replicate((stage.frozen, np.uint32(stage.seed)), stage.mesh)
        self.train_step = create_train_step(stage.objective, stage.optimiser, stage.mesh)
        self.tally = _Tally(stage)
        self.in_flight: deque[tuple[int, Metrics]] = deque()
        self.scalars: list[Scalar] = []
        self.start_time = time.monotonic()
        self.save_time = self.start_time

    def _first_state(self) -> TrainState:
        create = functools.partial(create_state, self.stage.optimiser)
        if not self.done:
            return jax.jit(create, donate_argnums=0)(jax.device_put(self.stage.initialise()))
        epoch, step = divmod(self.done, self.per_epoch)
        place = f"step {step} of epoch {epoch + 1}" if step else f"epoch {epoch}"
        log.info(f"{self.stage.name}: continuing after {place}")
        return on_leader(self.checkpoints.state, self.done, like=jax.eval_shape(create, self.stage.shapes))

    def _place(self, batch: Batch) -> Batch:
        if self.stage.extract_ahead:
            batch = self.stage.extract_ahead(batch)
        return to_devices(batch, self.stage.mesh)

    def _try_largest_batch(self) -> AbstractContextManager[None]:
        """Fails if it does not fit. Gives the context in which to run steps of that size."""
        batches = self.stage.batches
        arguments = (self.frozen, self._place(batches.blank(batches.plan.shapes[-1])), self.seed)
        if jax.default_backend() == "cpu":
            return host_memory_for(self.train_step.lower(self.state, *arguments).compile())
        self.state, _ = jax.block_until_ready(self.train_step(self.state, *arguments))
        return nullcontext()

    def finish(self, total: int) -> None:
        stage = self.stage
        poll_every = STEPS_BETWEEN_POLLS if jax.process_count() > 1 else 1
        memory = self._try_largest_batch()
        steps = range(self.done, total)
        # Many batches are decoded ahead, but only two wait on the devices.
        loaded = in_order(stage.batches.load, steps, stage.workers)
        batches = in_order(self._place, loaded, workers=1)
        bar = progress_bar(batches, stage.name, "step", total=total, initial=self.done, smoothing=0.02)
        with memory, deferred_signals() as signals, bar:
            for step, batch in zip(steps, bar, strict=True):
                self.state, metrics = self.train_step(self.state, self.frozen, batch, self.seed)
                self.in_flight.append((step, metrics))
                self._read_metrics(leave=STEPS_IN_FLIGHT)
                self.done = step + 1
                epoch = step // self.per_epoch + 1
                if self.tally.losses:
                    bar.set_postfix_str(f"epoch {epoch}, loss {self.tally.losses[-1]:.3f}", refresh=False)
                saved = False
                if self.done % self.per_epoch == 0:
                    saved = self._end_epoch(epoch)
                if self.done % poll_every == 0 or self.done == total:
                    self._poll(epoch, signals, saved)

    def _read_metrics(self, leave: int) -> None:
        while len(self.in_flight) > leave:
            self.tally.add(*self.in_flight.popleft())

    def _save(self, epoch: int, candidate: bool, dev_wer: float | None = None) -> None:
        self._read_metrics(leave=0)
        if self.scalars:
            on_leader(write_scalars, self.log_dir, self.scalars)
        on_leader(self.checkpoints.save, self.state, epoch, candidate, dev_wer)
        self.scalars = []
        self.save_time = time.monotonic()

    def _poll(self, epoch: int, signals: list[int], saved: bool) -> None:
        """Saves if the timer or a signal on any host asks for it, and stops after a signal."""
        is_due = time.monotonic() - self.save_time > 60 * self.stage.save_minutes
        by_host = gather((max(signals, default=0), is_due))
        signal = max(signal for signal, _ in by_host)
        is_due = any(is_due for _, is_due in by_host)
        if (signal or is_due) and not saved:
            self._save(epoch, candidate=False)
        on_leader(self.checkpoints.settle, wait=bool(signal))
        if signal:
            log.info(f"{self.stage.name}: saved after step {self.done}.")
            raise Stopped(signal)

    def _end_epoch(self, epoch: int) -> bool:
        """Reports the epoch, and tells whether it was scored and saved."""
        self._read_metrics(leave=0)
        stage = self.stage
        tally = self.tally
        self.tally = _Tally(self.stage)
        loss = float(np.mean(tally.losses))
        line = f"{stage.name}, epoch {epoch}/{stage.epochs}: loss {loss:.3f}"
        self.scalars += [("loss", loss, self.done), ("clips_without_ctc_path", len(tally.left_out), self.done)]
        saving = epoch % stage.save_every == 0 or epoch == stage.epochs
        if saving:
            dev_wer = stage.dev_wer(to_host(self.state.variables)) if stage.dev_wer else None
            if dev_wer is not None:
                line += f", {stage.dev_label} {dev_wer:.1f}"
                self.scalars.append((stage.dev_label.replace(" ", "_"), dev_wer, self.done))
            self._save(epoch, candidate=True, dev_wer=dev_wer)
        if tally.left_out:
            line += f"; {len(tally.left_out)} too short for a CTC path: {name_some(sorted(tally.left_out), 3)}"
        if saving or tally.left_out:
            log.info(f"{line} ({time.monotonic() - self.start_time:.0f} s)")
        return saving
