"""The model rows: inference and both steps against the peer. They need only JAX, Flax, optax and PyTorch."""

import copy
import functools
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from benchmarks.pairing import OurTrainer, Pair, pictures
from benchmarks.peer.running import DEVICE, Extract, Trainer, Tuning, frozen, log_probs, onnx_runtime
from benchmarks.race import Row, compared, fastest, race
from tsr_jax.data.batches import Batches

ON_CPU = DEVICE == "cpu"
NAMES = {"vac": "VAC", "mstnet": "MSTNet"}


@functools.cache
def best_extractor(pair: Pair, bfloat16: bool) -> tuple[Tuning, Extract]:
    """The peer's fastest frozen extractor at this precision."""
    frames = torch.from_numpy(pictures(32, pair.spec.side)).to(DEVICE)

    def best_of(tunings: list[Tuning]) -> tuple[Tuning, Extract]:
        extractors = {tuning: frozen(pair.base.conv2d, tuning) for tuning in tunings}
        winner = fastest({tuning: lambda run=run: run(frames).cpu() for tuning, run in extractors.items()})
        return winner, extractors[winner]

    eager, _ = best_of([Tuning(bfloat16, False, chunk) for chunk in ((4, 16) if ON_CPU else (0,))])
    return best_of([eager, eager._replace(compiled=True)])


def _check_log_probs(outputs: dict[str, np.ndarray]) -> None:
    truth = outputs["plain"]
    for name, output in outputs.items():
        error = np.linalg.norm(output - truth) / np.linalg.norm(truth - truth.mean(axis=0))
        # Against how the output varies over time. Random weights magnify rounding far more than trained ones.
        if not error < (1e-2 if ON_CPU and "float32" in name else 0.7):
            raise AssertionError(f"{name} is {error:.1%} away from plain PyTorch")


def inference(pair: Pair, lengths: Sequence[int]) -> Iterator[Row]:
    """On a CPU, float32 is set against float32, and int8 against the peer's best at any precision."""
    factor = pair.spec.factor
    base, tsrnet = (copy.deepcopy(module).to(DEVICE) for module in (pair.base, pair.tsrnet))

    def peer(extract: Extract, bfloat16: bool = False) -> Any:
        return lambda clip: log_probs(base, tsrnet, extract, clip[::factor], bfloat16)

    runs, tunings = {"plain": peer(base.conv2d)}, {}
    for kind in ("float32", "int8") if ON_CPU else ("bfloat16",):
        tunings[kind], extract = best_extractor(pair, bfloat16=kind != "float32")
        runs[f"ours {kind}"] = pair.inference(kind == "int8")
        runs[f"tuned {kind}"] = peer(extract, tunings[kind].bfloat16)
        if ON_CPU and find_spec("onnxruntime"):
            runs[f"onnx {kind}"] = peer(onnx_runtime(pair.base.conv2d, pictures(24, pair.spec.side), kind == "int8"))
    for length in lengths:
        clip = pictures(length, pair.spec.side, seed=1)
        times = race({name: functools.partial(run, clip) for name, run in runs.items()}, _check_log_probs)
        for kind, tuning in tunings.items():
            work = f"{NAMES[pair.spec.base]}, {length} frames, {kind}"
            ours, tuned, onnx = (times.get(f"{name} {kind}") for name in ("ours", "tuned", "onnx"))
            yield compared(work, ours, times["plain"], tuned, tuning, onnx)


def _check_losses(losses: dict[str, float]) -> None:
    # The peer lets a batch's padding into BN. tests/test_peer.py compares tightly, at batch 1.
    np.testing.assert_allclose([*losses.values()], losses["ours"], rtol=0.05)


def training(pair: Pair, stage: int, batches: Batches, name: str = "") -> Iterator[Row]:
    """One step on the batch of median size, with the filler that training would add to it."""
    step = sorted(range(101), key=lambda step: sum(len(clip.frames) for clip in batches.plan.clips(step)))[50]
    plans = batches.plan.clips(step)
    clips, labels = [batches.read(plan, plan.frames) for plan in plans], [batches.labels[plan.clip] for plan in plans]

    def peer(tuning: Tuning | None, clips: list[np.ndarray] = clips) -> Any:
        trainer = Trainer(pair.base, pair.tsrnet, stage, tuning)
        return functools.partial(trainer, *trainer.collate(clips), labels)

    if stage == 2:
        tuning, _ = best_extractor(pair, bfloat16=True)
    elif ON_CPU:
        tuning = fastest({each: peer(each, [clip[:8] for clip in clips]) for each in (Tuning(), Tuning(True))})
    else:
        tuning = Tuning(bfloat16=True, compiled=True)
    ours = functools.partial(OurTrainer(pair, stage), batches.load(step))
    times = race({"ours": ours, "plain": peer(None), "tuned": peer(tuning)}, _check_losses)
    work = f"{name or NAMES[pair.spec.base]}, stage-{('one', 'two')[stage - 1]} step, {sum(map(len, clips))} frames"
    yield compared(work, *times.values(), tuning)
