"""The rows that involve files: whole commands, the loader, an epoch, and memory."""

import functools
import itertools
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import torch

from benchmarks.invented import pictures, write_small_phoenix
from benchmarks.models import NAMES, ON_CPU
from benchmarks.pairing import PAPER, OurTrainer, Pair, phoenix_lengths
from benchmarks.race import Row, compared, race, seconds
from tsr_jax.ctc.decode import beam_search
from tsr_jax.data.batches import Batches
from tsr_jax.data.parallel import in_order, thread_count
from tsr_jax.data.phoenix import read_phoenix2014
from tsr_jax.data.plan import BatchPlan
from tsr_jax.data.preprocess import Preprocessing
from tsr_jax.data.store import prepare_store
from tsr_jax.data.survey import survey
from tsr_jax.data.synthetic import encode_video
from tsr_jax.inference.folder import Model, save_model
from tsr_jax.models.backbone import backbone_shapes, init_upsampler
from tsr_jax.models.catalog import create_backbone
from tsr_jax.models.tsrnet import TSRNet
from tsr_jax.training.loop import STEPS_IN_FLIGHT
from tsr_jax.training.memory import step_bytes
from tsr_jax.training.state import create_optimiser, create_state
from tsr_jax.training.steps import EVERY_FRAME, Objective, create_train_step


def _output(*arguments: object) -> list[str]:
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()


def _check_glosses(outputs: dict[str, list[str]]) -> None:
    if ON_CPU and outputs["ours"] != outputs["plain"]:
        raise AssertionError(f"The commands disagree: {outputs}")


def commands(pair: Pair, lengths: Sequence[int], folder: Path) -> Iterator[Row]:
    """`predict` on a 360p video, from launch to exit, once its compiled programs are cached. Both decode greedily."""
    spec, glosses = pair.spec, tuple(map(str, range(1, pair.spec.classes)))
    preprocessing = Preprocessing(spec.side, 32, "squash", "bilinear", 25)
    model = Model(pair.architecture, glosses, preprocessing, pair.variables(pair.base), pair.upsamplers(), pair.method)
    save_model(replace(model, beam_width=1, sentence_frames=max(lengths)), folder / "model")
    torch.save({"spec": tuple(spec), "states": [pair.base.state_dict(), pair.tsrnet.state_dict()]}, folder / "peer.pt")
    for length in lengths:
        video = folder / "clip.mp4"
        video.write_bytes(encode_video(itertools.islice(itertools.cycle(_pan()), length), 25))
        runs = {"ours": functools.partial(_output, "tsr_jax.main", "predict", "--model", folder / "model", video)}
        for form in ("plain", "tuned"):
            runs[form] = functools.partial(_output, "benchmarks.peer.command", folder / "peer.pt", video, form)
        times = race(runs, _check_glosses)
        yield compared(f"{NAMES[spec.base]}, {length} frames, whole command", *times.values(), "float32")


def _pan() -> list[np.ndarray]:
    return [np.roll(picture, 3 * shift, axis=1) for picture in pictures(4, 360, 640) for shift in range(25)]


def beam(pair: Pair) -> Iterator[Row]:
    infer = functools.partial(pair.inference(int8=ON_CPU), pictures(200, pair.spec.side, pair.spec.side))
    times = race({"infer": infer, "beam": functools.partial(beam_search, infer(), 10)}, lambda _: None)
    share = f"{1000 * times['beam']:.1f} ms, {times['beam'] / times['infer']:.1%} of the fastest inference"
    yield f"Beam search, {pair.spec.classes} classes, 200 frames", share


def _stored_batches(pair: Pair, folder: Path) -> Batches:
    """A PHOENIX-sized epoch, whose clips are the starts of a few stored ones."""
    corpus = read_phoenix2014(write_small_phoenix(folder, read_phoenix2014, {"train": 8, "dev": 1, "test": 1}, 299))
    preprocessing = Preprocessing(pair.spec.side, pair.spec.side // 7, "squash", "bilinear", 25)
    store = prepare_store(corpus.clips, survey(corpus, folder, 60, 0), preprocessing, folder, 0)
    batches = pair.batches(1, phoenix_lengths(), 2)
    plan = BatchPlan(
        phoenix_lengths(), seed=(0,), batch_size=2, augmentation=PAPER, margin=preprocessing.margin, shapes=12
    )
    return replace(
        batches, plan=plan, read=lambda clip, frames: store.pictures(clip.clip % 10, frames, clip.corner, clip.flip)
    )


def epoch(pair: Pair, steps: int, folder: Path) -> Iterator[Row]:
    batches = _stored_batches(pair, folder)
    plan = batches.plan
    planned = [plan.clips(step) for step in range(plan.steps_per_epoch)]
    real, buckets = [sum(len(clip.kept) for clip in clips) for clips in planned], [*map(plan.bucket, planned)]
    filler = 1 - sum(real) / sum(bucket.total for bucket in buckets)
    yield "Filler over a PHOENIX-sized epoch", f"{filler:.1%} of frames, in {len(set(buckets))} shapes"
    loading = seconds(lambda: deque(map(batches.load, range(20)), maxlen=0))
    yield "Loading and augmenting, one thread", f"{sum(real[:20]) / loading:.0f} frames a second"

    trainer = OurTrainer(pair, 1)
    blanks = [jax.device_put(batches.blank(bucket)) for bucket in set(buckets[:steps])]
    deque(in_order(lambda batch: trainer.step.lower(trainer.state, None, batch, 0).compile(), blanks, 0), maxlen=0)
    deque(map(trainer, [] if ON_CPU else blanks), maxlen=0)
    loaded = in_order(jax.device_put, in_order(batches.load, range(steps), 0), 1)
    losses, waited, started = [], 0.0, time.perf_counter()
    for _ in range(steps):
        asked = time.perf_counter()
        batch = next(loaded)
        # The device has waited only if it had run out of work.
        waited += (time.perf_counter() - asked) * all(loss.is_ready() for loss in losses[-1:])
        losses.append(trainer.start(batch))
        jax.block_until_ready(losses[:-STEPS_IN_FLIGHT][-1:])
    jax.block_until_ready(losses)
    total, about = time.perf_counter() - started, f"from {steps} steps, with {thread_count(0)} loader threads"
    yield "A PHOENIX-sized epoch of VAC stage one", f"{total / steps * plan.steps_per_epoch:.0f} s, {about}"
    yield "The device waits for the loader", f"{waited / total:.1%} of those steps"


def memory(pair: Pair) -> Iterator[Row]:
    """The compiler's analysis of the largest batch, in float32, with the rematerialisation of `phoenix.py`."""
    backbone = create_backbone(pair.architecture, pair.spec.classes, {}, remat=True)
    optimiser, base = create_optimiser(1e-4, 1e-4, (), 1), backbone_shapes(backbone, pair.spec.side)
    tsrnet = TSRNet(pair.spec.factor)
    added = jax.eval_shape(lambda: init_upsampler(tsrnet, pair.base.features, jax.random.key(0)))
    for stage, upsampler, trained, frozen in ((1, EVERY_FRAME, base, None), (2, tsrnet, added, base)):
        batches = pair.batches(stage, phoenix_lengths(), 2)
        state = jax.eval_shape(functools.partial(create_state, optimiser), trained)
        step, largest = create_train_step(Objective(backbone, upsampler), optimiser), batches.plan.buckets[-1]
        needed = step_bytes(step.lower(state, frozen, batches.blank(largest), 0).compile())
        yield (
            f"Device memory of MSTNet's stage {stage}, largest batch",
            f"{needed / 1e9:.1f} GB, for {largest.total} frames",
        )
