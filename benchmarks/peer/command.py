"""The peer as a whole command: python -m benchmarks.peer.command WEIGHTS VIDEO plain|tuned"""

import itertools
import sys

import av
import cv2
import numpy as np
import torch

from benchmarks.peer.running import DEVICE, ON_CPU, Spec, Tuning, frozen, log_probs
from tsr_jax.ctc.decode import beam_search


def main(weights: str, video: str, form: str) -> None:
    saved = torch.load(weights, DEVICE, weights_only=True, mmap=True)
    spec = Spec(*saved["spec"])
    with torch.device("meta"):
        modules = spec.create()
    for module, state in zip(modules, saved["states"], strict=True):
        module.eval().load_state_dict(state, assign=True)
    with av.open(video) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        kept = itertools.islice(container.decode(video=0), 0, None, spec.factor)
        squares = [cv2.resize(frame.to_ndarray(format="rgb24"), (spec.side + 32,) * 2) for frame in kept]
    # Compiling would cost more than it saves in one launch.
    extract = frozen(modules[0].conv2d, Tuning(chunk=4 if ON_CPU else 0)) if form == "tuned" else modules[0].conv2d
    print(*beam_search(log_probs(*modules, extract, np.array(squares)[:, 16:-16, 16:-16], bfloat16=False), 10))


if __name__ == "__main__":
    main(*sys.argv[1:])
