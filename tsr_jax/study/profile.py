"""The `cost` command: each method's counted cost, and its measured time on an invented video."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from ml_collections import ConfigDict

from tsr_jax.inference.feeds import Needs, video_feed
from tsr_jax.inference.recognizer import Recognizer
from tsr_jax.methods import DENSE, PLAINEST_METHOD, Method, learned_names
from tsr_jax.models.catalog import Architecture
from tsr_jax.progress import progress_bar
from tsr_jax.saved.model import SavedModel
from tsr_jax.study.cost import count_cost, median_seconds, with_stand_in_weights
from tsr_jax.video.encoding import encode_video
from tsr_jax.video.frames import read_frames
from tsr_jax.video.pickers import Kept
from tsr_jax.video.preprocess import Preprocessing
from tsr_jax.video.source import Source

VIDEO_SIZE = (640, 360)


def untrained_model(config: ConfigDict, classes: int) -> SavedModel:
    data = config.data
    architecture = Architecture(config.model.base, config.model.extractor, config.model.width)
    preprocessing = Preprocessing(data.size, data.margin, data.fit, data.interpolation, data.fps or 25)
    return SavedModel(architecture, ("",) * (classes - 1), preprocessing, {})


def methods_to_profile(factors: Sequence[int]) -> list[Method]:
    """The methods that are not learned cost alike, so one stands for them."""
    names = (PLAINEST_METHOD, *learned_names())
    return [DENSE] + [Method(name, factor) for factor in factors if factor > 1 for name in names]


def profile(
    model: SavedModel, code: Mapping[str, Any], methods: Sequence[Method], frames: int, block: str, precision: str
) -> list[dict[str, Any]]:
    """A row for each method."""
    model = with_stand_in_weights(model, code, methods, block)
    recognizer = Recognizer(model, code, precision)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        video = Path(folder, "clip.mp4")
        video.write_bytes(_invented_video(frames, model.preprocessing.fps))
        for method in progress_bar(methods, "Timing", "method"):
            trained = model.upsamplers.get(method.key)
            counted = count_cost(model, code, method, frames, trained.block if trained else block)
            seconds = _time_parts(recognizer, Source(video, reframe=False), method)
            rows.append({"method": method.name, "factor": method.factor, **counted._asdict(), "seconds": seconds})
    return rows


def _invented_video(frames: int, fps: float) -> bytes:
    scene = cv2.resize(np.random.default_rng(0).integers(256, size=(9, 16, 3), dtype=np.uint8), VIDEO_SIZE)
    return encode_video((np.roll(scene, 3 * frame, axis=1) for frame in range(frames)), fps)


def _time_parts(recognizer: Recognizer, source: Source, method: Method) -> dict[str, float]:
    """The steps of a `Transcription`, one at a time. `reading` is decoding, picking, resizing and thumbnails."""
    compiled = recognizer.compiled

    preprocessing = recognizer.model.preprocessing

    def read_video() -> list[Kept]:
        pictures: list[Any] = [frame.picture for frame in video_feed(source, preprocessing, Needs([method]))]
        return method.picker().pick(pictures)

    kept = [frame.picture for frame in read_video()]
    picked = compiled.pick([preprocessing.crop(frame()) for frame in read_frames(source, preprocessing)], method)
    rebuilt = compiled.rebuild(picked, method)
    return {
        "reading": median_seconds(read_video),
        "extractor": median_seconds(lambda: compiled.extraction().extract(kept)),
        "upsampler": median_seconds(lambda: compiled.rebuild(picked, method)),
        "temporal": median_seconds(lambda: compiled.read_rebuilt(rebuilt)),
    }


def format_profile(rows: Sequence[dict[str, Any]], frames: int) -> str:
    tables = [
        _table("Parameters, millions", rows, "parameters", 1e-6, with_savings=False),
        _table(f"Multiply-adds for {frames} frames, billions", rows, "multiply_adds", 1e-9),
        _table(f"Milliseconds for {frames} frames of {VIDEO_SIZE[1]}p video", rows, "seconds", 1e3),
    ]
    return "\n\n".join(tables)


def _table(title: str, rows: Sequence[dict[str, Any]], key: str, scale: float, with_savings: bool = True) -> str:
    """Savings are against the first row."""
    columns = [*rows[0][key], "total"]
    if with_savings:
        columns.append("saved")
    lines = [title, f"{'method':9}{'factor':>6}" + "".join(f"{column:>11}" for column in columns)]
    for row in rows:
        total = sum(row[key].values())
        cells = [_cell(scale * value) for value in (*row[key].values(), total)]
        if with_savings:
            cells.append(f"{1 - total / sum(rows[0][key].values()):11.1%}")
        lines.append(f"{row['method']:9}{row['factor']:6}" + "".join(cells))
    return "\n".join(lines)


def _cell(value: float) -> str:
    """Four digits, and never an exponent for a large value."""
    return f"{value:11.4g}" if value < 1e4 else f"{value:11.0f}"
