"""Times VAC's inference and both training steps beside the PyTorch peer, on the CPU, in float32.

python -m benchmarks.speed
"""

import argparse
import copy
import os
import statistics
import time
from collections.abc import Callable

import jax
import numpy as np
import torch

from benchmarks.pairing import OurTrainer, Pair, PeerTrainer, extract_kept
from tsr_jax.data.preprocess import Preprocessing
from tsr_jax.inference.folder import Model, TrainedUpsampler
from tsr_jax.inference.recognizer import Recognizer

CLASSES, WIDTH, FACTOR = 1296, 1024, 3
# The batch plan adds 5.3% over a PHOENIX epoch.
FILLER = 0.06
Contenders = list[Callable[[], object]]  # ours, plain, tuned


def inference(pair: Pair, clip: np.ndarray) -> Contenders:
    upsamplers = {("tsrnet", FACTOR): TrainedUpsampler("depthwise", pair.variables(pair.tsrnet))}
    preprocessing = Preprocessing(clip.shape[1], 0, "squash", "bilinear", 25)
    glosses = tuple(map(str, range(1, CLASSES)))
    model = Model(pair.architecture, glosses, preprocessing, pair.variables(pair.vac), upsamplers, FACTOR)
    recognizer = Recognizer(model, {}, "float32")
    plain, tuned, tsrnet = (copy.deepcopy(module).eval() for module in (pair.vac, pair.vac, pair.tsrnet))
    tuned.conv2d = tuned.conv2d.tuned(fold=True)

    @torch.inference_mode()
    def run(vac: torch.nn.Module) -> np.ndarray:
        features = extract_kept(vac, clip[::FACTOR], 1, vac is tuned)
        return vac.read(tsrnet([features]))[0][:, 0].log_softmax(-1).numpy()

    return [lambda: recognizer.log_probs(clip), lambda: run(plain), lambda: run(tuned)]


def training(pair: Pair, stage: int, clips: list[np.ndarray]) -> Contenders:
    labels = [list(range(1, 1 + len(clip) // 12)) for clip in clips]
    trainers = [OurTrainer(pair, stage, FILLER), PeerTrainer(pair, stage), PeerTrainer(pair, stage, tuned=True)]
    return [lambda trainer=trainer: trainer(clips, labels) for trainer in trainers]


def race(work: str, contenders: Contenders, repeats: int, tolerance: float) -> None:
    """Warms up, checks that the outputs agree, and prints the median of runs taken in turn."""
    ours, *others = (run() for run in contenders)
    for other in others:
        np.testing.assert_allclose(ours, other, rtol=tolerance)
    seconds: list[list[float]] = [[] for _ in contenders]
    for _ in range(repeats):
        for run, times in zip(contenders, seconds, strict=True):
            started = time.perf_counter()
            run()
            times.append(time.perf_counter() - started)
    mine, plain, tuned = map(statistics.median, seconds)
    print(
        f"| {work} | {mine:.2f} s | {plain:.2f} s | {tuned:.2f} s | {plain / mine:.2f}x | {tuned / mine:.2f}x |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=224, help="the side of a frame")
    parser.add_argument("--batch", type=int, nargs="+", default=[60, 48], help="the lengths of a training batch")
    parser.add_argument("--repeats", type=int, default=3)
    flags = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    rng, pair = np.random.default_rng(0), Pair(CLASSES, WIDTH, FACTOR)

    def clip(length: int) -> np.ndarray:
        return rng.integers(256, size=(length, flags.size, flags.size, 3), dtype=np.uint8)

    print(f"JAX {jax.__version__}, PyTorch {torch.__version__}, {os.cpu_count()} cores, {flags.size} px\n")
    print("| Work | tsr_jax | Plain PyTorch | Tuned PyTorch | Against plain | Against tuned |\n" + "|---" * 6 + "|")
    race(f"Inference, 200 frames, factor {FACTOR}", inference(pair, clip(200)), 3 * flags.repeats, 1e-4)
    clips, batch = [*map(clip, flags.batch)], " + ".join(map(str, flags.batch))
    # The peer lets a batch's padding into BN, so its loss is only close. tests/test_peer.py compares at batch 1.
    race(f"Stage-one step, {batch} frames", training(pair, 1, clips), flags.repeats, 0.05)
    race(f"Stage-two step, {batch} frames, factor {FACTOR}", training(pair, 2, clips), flags.repeats, 0.05)


if __name__ == "__main__":
    main()
