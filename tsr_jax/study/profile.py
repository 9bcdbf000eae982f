"""The `cost` command: each method's counted cost, and its measured time on an invented video."""

import functools
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from tsr_jax.inference.pieces import read_pieces
from tsr_jax.inference.recognizer import Recognizer
from tsr_jax.models.catalog import Method
from tsr_jax.progress import progress_bar
from tsr_jax.saved.model import SavedModel
from tsr_jax.study.cost import PARTS, count_cost, median_seconds, with_stand_in_weights
from tsr_jax.video.encoding import encode_video
from tsr_jax.video.source import Source

VIDEO_SIZE = (640, 360)


def profile(
    model: SavedModel, code: Mapping[str, Any], methods: Sequence[Method], frames: int, block: str, precision: str
) -> list[dict[str, Any]]:
    """A row for each method. Its `seconds` also have `reading`: decoding, and choosing and resizing frames."""
    model = with_stand_in_weights(model, code, methods, block)
    network = Recognizer(model, code, precision).network
    rows = []
    scene = cv2.resize(np.random.default_rng(0).integers(256, size=(9, 16, 3), dtype=np.uint8), VIDEO_SIZE)
    with tempfile.TemporaryDirectory() as folder:
        video = Path(folder, "clip.mp4")
        rate = model.preprocessing.fps
        video.write_bytes(encode_video((np.roll(scene, 3 * frame, axis=1) for frame in range(frames)), rate))

        def read(method: Method) -> list[Any]:
            return [*read_pieces(Source(video, reframe=False), model, method, frames)]

        for method in progress_bar(methods, "Timing", "method"):
            *pictures, piece = read(method)
            rebuild = functools.partial(network.rebuild, network.extract(pictures), piece.positions, frames, method)
            runs: list[Any] = [functools.partial(read, method), functools.partial(network.extract, pictures), rebuild]
            runs.append(functools.partial(network.read_rebuilt, *rebuild()))
            seconds = dict(zip(("reading", *PARTS), map(median_seconds, runs), strict=True))
            kind = model.upsamplers[method.key].block if method.key in model.upsamplers else block
            counted = count_cost(model, code, method, frames, kind)
            rows.append({"method": method.name, "factor": method.factor, **counted._asdict(), "seconds": seconds})
    return rows


def format_profile(rows: Sequence[dict[str, Any]], frames: int) -> str:
    """Savings are against the first row."""
    blocks = []
    for title, key, scale in (
        ("Parameters, millions", "parameters", 1e-6),
        (f"Multiply-adds for {frames} frames, billions", "multiply_adds", 1e-9),
        (f"Milliseconds for {frames} frames of {VIDEO_SIZE[1]}p video", "seconds", 1e3),
    ):
        columns = [*rows[0][key], "total"] + ["saved"] * (key != "parameters")
        lines = [title, f"{'method':9}{'factor':>6}" + "".join(f"{column:>11}" for column in columns)]
        for row in rows:
            total = sum(row[key].values())
            cells = [
                f"{scale * value:11.4g}" if value * scale < 1e4 else f"{scale * value:11.0f}"
                for value in (*row[key].values(), total)
            ]
            cells.append(f"{1 - total / sum(rows[0][key].values()):11.1%}")
            lines.append(f"{row['method']:9}{row['factor']:6}" + "".join(cells[: len(columns)]))
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)
