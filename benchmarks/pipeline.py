"""The rows that have no peer: beam search, the loader, an epoch of each stage, and memory."""

import functools
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import jax

from benchmarks.invented import pictures, write_small_phoenix
from benchmarks.models import NAMES
from benchmarks.pairing import GUIDED, PAPER, OurTrainer, Pair, phoenix_lengths
from benchmarks.peer.running import ON_CPU
from benchmarks.race import Row, race, seconds
from tsr_jax.corpora.clips import Corpus
from tsr_jax.corpora.releases.phoenix import read_phoenix2014
from tsr_jax.corpora.survey import survey
from tsr_jax.ctc.decode import beam_search
from tsr_jax.data.batches import Batches
from tsr_jax.data.plan import Augmentation, BatchPlan
from tsr_jax.data.store import Store, prepare_store
from tsr_jax.defaults import CAMERA_AUGMENTATION
from tsr_jax.job.stages import Stages
from tsr_jax.methods import Method
from tsr_jax.models.base_model import base_model_shapes, init_upsampler
from tsr_jax.models.catalog import create_base_model
from tsr_jax.models.tsrnet import TSRNet
from tsr_jax.parallel import in_order, thread_count
from tsr_jax.settings.request import load_request
from tsr_jax.training.loop import STEPS_IN_FLIGHT, train
from tsr_jax.training.memory import keeping_freed_memory, step_bytes
from tsr_jax.training.state import create_optimiser, create_state
from tsr_jax.training.steps import EVERY_FRAME, Objective, create_train_step
from tsr_jax.video.preprocess import Preprocessing


def beam(pair: Pair) -> Iterator[Row]:
    infer = functools.partial(pair.inference(int8=ON_CPU), pictures(200, pair.spec.side, pair.spec.side))
    times = race({"infer": infer, "beam": functools.partial(beam_search, infer(), 10)})
    share = f"{1000 * times['beam']:.1f} ms, {times['beam'] / times['infer']:.1%} of the fastest inference"
    yield f"Beam search, {pair.spec.classes} classes, 200 frames", share


def _epoch_plan(augmentation: Augmentation, margin: int) -> BatchPlan:
    return BatchPlan(phoenix_lengths(), seed=(0,), batch_size=2, augmentation=augmentation, margin=margin, shapes=12)


def _stored(pair: Pair, folder: Path, clips: int, frames: int) -> tuple[Corpus, Store]:
    """An invented corpus with this many training clips, of this many frames each."""
    sizes = {"train": clips, "dev": 1, "test": 1}
    corpus = read_phoenix2014(write_small_phoenix(folder, read_phoenix2014, sizes, frames))
    preprocessing = Preprocessing(pair.spec.side, pair.spec.side // 7, "squash", "bilinear", 25)
    return corpus, prepare_store(corpus.clips, survey(corpus, folder, 60, 0), preprocessing, folder, 0)


def _stored_batches(pair: Pair, folder: Path) -> Batches:
    """A PHOENIX-sized epoch, whose clips are the starts of a few stored ones."""
    _, store = _stored(pair, folder, clips=8, frames=299)
    batches = pair.batches(1, phoenix_lengths(), 2)
    plan = _epoch_plan(PAPER, store.preprocessing.margin)
    return replace(batches, plan=plan, read=lambda clip, frames: store.pictures(clip.clip % 10, frames, clip))


@keeping_freed_memory()
def _time_steps(trainer: OurTrainer, batches: Batches, steps: int) -> tuple[float, float]:
    """The seconds that the steps take, and those of them in which the device waits for the loader."""
    loaded = in_order(jax.device_put, in_order(batches.load, range(steps), 0), 1)
    losses = []
    waited = 0.0
    started = time.perf_counter()
    for _ in range(steps):
        asked = time.perf_counter()
        batch = next(loaded)
        # The device has waited only if it had run out of work.
        if not losses or losses[-1].is_ready():
            waited += time.perf_counter() - asked
        losses.append(trainer.start(batch))
        jax.block_until_ready(losses[:-STEPS_IN_FLIGHT][-1:])
    jax.block_until_ready(losses)
    return time.perf_counter() - started, waited


def epoch(pair: Pair, steps: int, folder: Path) -> Iterator[Row]:
    batches = _stored_batches(pair, folder)
    plan = batches.plan
    planned = [plan.clips(step) for step in range(plan.steps_per_epoch)]
    real = [sum(len(clip.kept) for clip in clips) for clips in planned]
    shapes = [*map(plan.shape_of, planned)]
    filler = 1 - sum(real) / sum(shape.total for shape in shapes)
    yield "Filler over a PHOENIX-sized epoch", f"{filler:.1%} of frames, in {len(set(shapes))} shapes"
    for name, augmentation in (("the paper's", PAPER), ("`custom`'s", replace(PAPER, **CAMERA_AUGMENTATION))):
        load = replace(batches, plan=_epoch_plan(augmentation, plan.margin)).load
        loading = seconds(lambda load=load: deque(map(load, range(20)), maxlen=0))
        yield f"Loading on one thread, with {name} augmentation", f"{sum(real[:20]) / loading:.0f} frames a second"

    trainer = OurTrainer(pair, 1)
    blanks = [jax.device_put(batches.blank(shape)) for shape in set(shapes[:steps])]
    deque(in_order(lambda batch: trainer.step.lower(trainer.state, None, batch, 0).compile(), blanks, 0), maxlen=0)
    deque(map(trainer, [] if ON_CPU else blanks), maxlen=0)
    total, waited = _time_steps(trainer, batches, steps)
    about = f"from {steps} steps, with {thread_count(0)} loader threads"
    yield "A PHOENIX-sized epoch of VAC stage one", f"{total / steps * plan.steps_per_epoch:.0f} s, {about}"
    yield "The device waits for the loader", f"{waited / total:.1%} of those steps"


def stage_two_methods(pair: Pair, clips: int, folder: Path) -> Iterator[Row]:
    """One epoch of the job's own stage two for each method, from the store to the checkpoint, once it is compiled."""
    corpus, store = _stored(pair, folder, clips, frames=140)
    config = load_request("phoenix", {"model.base": pair.spec.base, "stage2.shapes": 2}).config
    model = pair.model()
    glosses = corpus.vocabulary()
    model = replace(model, vocabulary=glosses + model.vocabulary[len(glosses) :], preprocessing=store.preprocessing)

    def train_once(method: Method) -> None:
        stage = Stages(config, corpus, store, {}).two(model, method.key, epochs=1)
        with tempfile.TemporaryDirectory() as scratch:
            train(replace(stage, dev_wer=None), Path(scratch, "checkpoints"), Path(scratch, "logs"))

    methods = {f"TSRNet at factor {pair.method.factor}": pair.method, "`guided`": GUIDED}
    times = race({name: functools.partial(train_once, method) for name, method in methods.items()})
    listing = "; ".join(f"{name} {taken:.1f} s" for name, taken in times.items())
    yield f"{NAMES[pair.spec.base]}, stage two, an epoch of {clips} clips of 140 frames", listing


def memory(pair: Pair) -> Iterator[Row]:
    """The compiler's analysis of the largest batch, in float32, with the rematerialisation of `phoenix.py`."""
    base_model = create_base_model(pair.architecture, pair.spec.classes, {}, remat=True)
    optimiser = create_optimiser(1e-4, 1e-4, (), 1)
    base = base_model_shapes(base_model, pair.spec.side)
    tsrnet = TSRNet(pair.spec.factor)
    added = jax.eval_shape(lambda: init_upsampler(tsrnet, pair.base.features, jax.random.key(0)))
    for stage, upsampler, trained, frozen in ((1, EVERY_FRAME, base, None), (2, tsrnet, added, base)):
        batches = pair.batches(stage, phoenix_lengths(), 2)
        state = jax.eval_shape(functools.partial(create_state, optimiser), trained)
        step = create_train_step(Objective(base_model, upsampler), optimiser)
        largest = batches.plan.shapes[-1]
        needed = step_bytes(step.lower(state, frozen, batches.blank(largest), 0).compile())
        yield (
            f"Device memory of MSTNet's stage {stage}, largest batch",
            f"{needed / 1e9:.1f} GB, for {largest.total} frames",
        )
