"""The model rows: the extractor, inference and both steps against the peers."""

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from typing import Any

import jax
import numpy as np
import torch

from benchmarks.machine import CPU_HAS_BFLOAT16, HAS_VNNI
from benchmarks.pairing import AGAINST_TSRNET, GUIDED, OurTrainer, Pair, pictures
from benchmarks.peer.running import (
    DEVICE,
    ON_CPU,
    Extract,
    Trainer,
    Tuning,
    frozen,
    log_probs,
    onnx_model,
    onnx_runtime,
)
from benchmarks.race import BFLOAT16, ONNX, OURS, PLAIN, TUNED, Row, compared, fastest, lazily, race
from tsr_jax.data.batches import Batches
from tsr_jax.inference.compiled import CompiledModel
from tsr_jax.training.memory import keeping_freed_memory

NAMES = {"vac": "VAC", "mstnet": "MSTNet", "light": "`laptop`"}
HAS_BFLOAT16 = not ON_CPU or CPU_HAS_BFLOAT16
OURS_INT8 = "tsr_jax, int8"
ONNX_INT8 = "ONNX Runtime, int8"
# The most that an output may differ from plain PyTorch's, as a share of how that varies over time.
FLOAT32_TOLERANCE = 0.002
ROUNDED_TOLERANCE = 0.06


def _fastest_extractor(pair: Pair, ways: dict[Any, Extract]) -> Any:
    frames = torch.from_numpy(pictures(32, pair.spec.side)).to(DEVICE)
    return fastest({way: lambda run=run: run(frames).cpu() for way, run in ways.items()})


@functools.cache
def best_extractor(pair: Pair, bfloat16: bool) -> tuple[Tuning, Extract]:
    """The peer's fastest frozen extractor at this precision."""
    eager = [Tuning(bfloat16, False, chunk) for chunk in ((4, 16) if ON_CPU else (0,))]
    ways = {tuning: frozen(pair.base.conv2d, tuning) for tuning in eager}
    compiled = _fastest_extractor(pair, ways)._replace(compiled=True)
    ways[compiled] = frozen(pair.base.conv2d, compiled)
    best = _fastest_extractor(pair, ways)
    return best, ways[best]


def best_onnx(pair: Pair, int8: bool) -> Extract:
    # Without VNNI, its 8-bit products overflow unless the weights keep to 7 bits.
    model = onnx_model(pair.base.conv2d, pair.calibration(), int8, reduce_range=not HAS_VNNI)
    ways = {streams: onnx_runtime(model, streams) for streams in {1, torch.get_num_threads()}}
    return ways[_fastest_extractor(pair, ways)]


@functools.cache
def _peer_extractors(pair: Pair) -> dict[str, Extract]:
    extractors = {PLAIN: copy.deepcopy(pair.base.conv2d).to(DEVICE)}
    if ON_CPU:
        extractors[TUNED] = lazily(lambda: best_extractor(pair, bfloat16=False)[1])
    if ON_CPU and find_spec("onnxruntime"):
        extractors[ONNX] = lazily(lambda: best_onnx(pair, int8=False))
        extractors[ONNX_INT8] = lazily(lambda: best_onnx(pair, int8=True))
    if HAS_BFLOAT16:
        extractors[BFLOAT16] = lazily(lambda: best_extractor(pair, bfloat16=True)[1])
    return extractors


def relative_error(output: np.ndarray, truth: np.ndarray) -> float:
    """Against how the (steps, n) truth varies over time, which is all that tells one gloss from another."""
    return float(np.linalg.norm(output - truth) / np.linalg.norm(truth - truth.mean(axis=0)))


def _against_plain(compare: Callable[[str, Any, Any], None]) -> Callable[[str, Any], None]:
    """A check for races in which plain PyTorch goes first."""
    outputs = {}

    def check(name: str, output: Any) -> None:
        outputs[name] = output
        if PLAIN in outputs:
            compare(name, output, outputs[PLAIN])

    return check


def _compare_outputs(name: str, output: np.ndarray, truth: np.ndarray) -> None:
    is_rounded = not ON_CPU or name in (OURS_INT8, ONNX_INT8, BFLOAT16)
    error = relative_error(np.asarray(output, np.float32), truth)
    if not error < (ROUNDED_TOLERANCE if is_rounded else FLOAT32_TOLERANCE):
        raise AssertionError(f"it is {error:.1%} away from plain PyTorch")


def _rows(work: str, runs: dict[str, Callable[[np.ndarray], np.ndarray]], clip: np.ndarray) -> Iterator[Row]:
    """On a CPU, a row for our float32 and one for our int8, where ONNX Runtime is at its faster precision."""
    times = race({name: functools.partial(run, clip) for name, run in runs.items()}, _against_plain(_compare_outputs))
    yield compared(f"{work}, {'float32' if ON_CPU else 'bfloat16'}", times)
    if ON_CPU:
        times[OURS] = times[OURS_INT8]
        if times.get(ONNX):
            times[ONNX] = times[ONNX_INT8] and min(times[ONNX], times[ONNX_INT8])
        yield compared(f"{work}, int8", times)


def extractor(pair: Pair, frames: int) -> Iterator[Row]:
    """Ours includes MSTNet's two dense layers, so the peers' get them too."""
    base = copy.deepcopy(pair.base).to(DEVICE)

    @torch.no_grad()
    def peer(extract: Extract, clip: np.ndarray) -> np.ndarray:
        return base.project(extract(torch.from_numpy(clip).to(DEVICE))).cpu().numpy()

    runs = {name: functools.partial(peer, extract) for name, extract in _peer_extractors(pair).items()}
    runs[OURS] = lazily(lambda: pair.compiled(int8=False).extraction().extract)
    if ON_CPU:
        runs[OURS_INT8] = lazily(lambda: pair.compiled(int8=True).extraction().extract)
    yield from _rows(f"{NAMES[pair.spec.base]}, extractor, {frames} frames", runs, pictures(frames, pair.spec.side, 1))


def _peer_inference(pair: Pair) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    base = copy.deepcopy(pair.base).to(DEVICE)
    tsrnet = copy.deepcopy(pair.tsrnet).to(DEVICE)

    def peer(name: str, extract: Extract, clip: np.ndarray) -> np.ndarray:
        return log_probs(base, tsrnet, extract, clip[:: pair.spec.factor], bfloat16=name == BFLOAT16)

    return {name: functools.partial(peer, name, extract) for name, extract in _peer_extractors(pair).items()}


def guided(pair: Pair, length: int) -> Iterator[Row]:
    """Two methods are compared here, so their outputs are not."""
    model = pair.guided_model()
    compiled = CompiledModel(pair.base_model, model.variables, model.upsamplers, pair.spec.side)
    runs = _peer_inference(pair)
    runs.pop(ONNX_INT8, None)
    runs[OURS] = lambda clip: compiled.read(compiled.pick(clip, GUIDED), GUIDED).decoded
    clip = pictures(length, pair.spec.side, seed=1)
    times = race({name: functools.partial(run, clip) for name, run in runs.items()})
    yield compared(f"{NAMES[pair.spec.base]}, {length} frames, {AGAINST_TSRNET}", times)


def inference(pair: Pair, lengths: Sequence[int]) -> Iterator[Row]:
    runs = _peer_inference(pair)
    runs[OURS] = lazily(lambda: pair.inference(int8=False))
    if ON_CPU:
        runs[OURS_INT8] = lazily(lambda: pair.inference(int8=True))
    for length in lengths:
        yield from _rows(f"{NAMES[pair.spec.base]}, {length} frames", runs, pictures(length, pair.spec.side, seed=1))


def _compare_losses(name: str, loss: float, truth: float) -> None:
    # The peer lets a batch's padding into BN. tests/test_peer.py compares tightly, at batch 1.
    np.testing.assert_allclose(loss, truth, rtol=0.05)


def training(pair: Pair, stage: int, batches: Batches, name: str = "") -> Iterator[Row]:
    """One step on the batch of median size, with the filler that training would add to it."""
    step = sorted(range(101), key=lambda step: sum(len(clip.frames) for clip in batches.plan.clips(step)))[50]
    plans = batches.plan.clips(step)
    clips = [batches.read(plan, plan.frames) for plan in plans]
    labels = [batches.labels[plan.clip] for plan in plans]

    def peer(tuning: Tuning | None) -> Callable[[], float]:
        trainer = Trainer(pair.base, pair.tsrnet, stage, tuning)
        return functools.partial(trainer, *trainer.collate(clips), labels)

    def tuned(bfloat16: bool) -> Callable[[], float]:
        if stage == 2:
            return peer(best_extractor(pair, bfloat16)[0])
        return peer(Tuning(bfloat16, compiled=not ON_CPU))

    runs = {OURS: lazily(lambda: functools.partial(OurTrainer(pair, stage), jax.device_put(batches.load(step))))}
    if ON_CPU:
        runs[TUNED] = lazily(lambda: tuned(bfloat16=False))
    if HAS_BFLOAT16:
        runs[BFLOAT16] = lazily(lambda: tuned(bfloat16=True))
    check = _against_plain(_compare_losses)
    times = race({PLAIN: lazily(lambda: peer(None))}, check)
    for contender in list(runs):
        # Our training loop has the allocator keep its memory, and the tuned peers gain from that too. Each gets a heap
        # to itself, as in training: by turns, each would cut up the blocks that the other is about to need.
        with keeping_freed_memory():
            times |= race({contender: runs.pop(contender)}, check)
    work = f"{name or NAMES[pair.spec.base]}, stage-{('one', 'two')[stage - 1]} step, {sum(map(len, clips))} frames"
    yield compared(work, times)
