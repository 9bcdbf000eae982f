"""The rows for `predict` as a whole command, from launch to exit."""

import functools
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from benchmarks.invented import pictures
from benchmarks.models import NAMES
from benchmarks.pairing import AGAINST_TSRNET, FPS, Pair
from benchmarks.peer.running import ON_CPU
from benchmarks.race import OURS, PLAIN, TUNED, Row, compared, race
from tsr_jax.inference.transcription import WINDOW_SENTENCES
from tsr_jax.saved.folder import save_model
from tsr_jax.saved.model import SavedModel
from tsr_jax.video.encoding import encode_video


def _output(*arguments: object, cache: str = "") -> list[str]:
    environment = os.environ | ({"XDG_CACHE_HOME": cache} if cache else {})
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=environment).stdout.split()


def _write_video(file: Path, frames: int, height: int) -> None:
    """Four scenes in turn, each of which pans for a second."""
    scenes = pictures(4, height, height * 16 // 9)
    steps = itertools.islice(itertools.cycle(itertools.product(scenes, range(FPS))), frames)
    width = scenes.shape[2]
    panned = (scene.take(range(-3 * shift, width - 3 * shift), axis=1) for scene, shift in steps)
    file.write_bytes(encode_video(panned, FPS))


def _save_both(pair: Pair, model: SavedModel, folder: Path) -> None:
    save_model(model, folder / "model")
    states = [pair.base.state_dict(), pair.tsrnet.state_dict()]
    torch.save({"spec": tuple(pair.spec), "states": states}, folder / "peer.pt")


def guided(pair: Pair, frames: int, folder: Path) -> Iterator[Row]:
    _save_both(pair, pair.guided_model(), folder)
    video = folder / "guided.mp4"
    _write_video(video, frames, 360)
    ours = functools.partial(_output, "tsr_jax.main", "predict", "--model", folder / "model", video)
    tuned = functools.partial(_output, "benchmarks.peer.command", folder / "peer.pt", video, "tuned")
    work = f"{NAMES[pair.spec.base]}, whole command, {frames} frames of 360p, {AGAINST_TSRNET}"
    yield compared(work, race({TUNED: tuned, OURS: ours}))


def commands(pair: Pair, videos: Sequence[tuple[int, int]], folder: Path) -> Iterator[Row]:
    """`videos` gives each one's frames and height. Ours runs with its defaults, once its programs are cached."""
    spec = pair.spec
    model = pair.model()
    _save_both(pair, model, folder)
    outputs = {}

    def check(name: str, output: list[str], is_one_window: bool) -> None:
        outputs[name] = output
        # The peer reads a long video whole, so its glosses differ from those of our windows.
        if ON_CPU and (is_one_window or name != OURS) and output != outputs.get(PLAIN, output):
            raise AssertionError(f"the commands disagree: {outputs}")

    for frames, height in videos:
        video = folder / f"{frames}-{height}.mp4"
        if not video.exists():
            _write_video(video, frames, height)
        ours = functools.partial(_output, "tsr_jax.main", "predict", "--model", folder / "model", video)
        peer = functools.partial(_output, "benchmarks.peer.command", folder / "peer.pt", video)
        runs = {PLAIN: functools.partial(peer, "plain"), TUNED: functools.partial(peer, "tuned"), OURS: ours}
        times = race(runs, functools.partial(check, is_one_window=frames <= WINDOW_SENTENCES * model.sentence_frames))
        work = f"{NAMES[spec.base]}, whole command, {frames} frames of {height}p"
        yield compared(work, times)
        if (frames, height) == videos[0]:
            with tempfile.TemporaryDirectory() as empty:
                started = time.perf_counter()
                ours(cache=empty)
                yield f"{work}, first launch", f"{time.perf_counter() - started:.1f} s"
