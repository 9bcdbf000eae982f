"""A model's dense WER on a manifest's clips as other cameras would have filmed them.

python -m benchmarks.camera MODEL... --manifest DIR/manifest.csv --split test            moved, or lit otherwise
python -m benchmarks.camera MODEL... --manifest DIR/manifest.csv --split test --shapes   padded to other shapes
"""

import argparse
import functools
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path

import av
import cv2
import numpy as np

import tsr_jax
from tsr_jax.corpora.clips import Clip
from tsr_jax.corpora.manifest import read_manifest
from tsr_jax.progress import log
from tsr_jax.scoring.metrics import edits_by_clip, word_errors
from tsr_jax.video.encoding import encode_video

Change = Callable[[np.ndarray], np.ndarray]


def moved(frame: np.ndarray, scale: float = 1.0, shift: float = 0.0) -> np.ndarray:
    """Scaled about its centre, and shifted right and down by a share of its sides. What comes into view is black."""
    size = np.array(frame.shape[1::-1])
    matrix = cv2.getRotationMatrix2D((size / 2).tolist(), 0, scale)
    matrix[:, 2] += shift * size
    return cv2.warpAffine(frame, matrix, size.tolist())


def lit(frame: np.ndarray, gain: float) -> np.ndarray:
    return cv2.convertScaleAbs(frame, alpha=gain)


def padded(frame: np.ndarray, aspect: float, border: int = cv2.BORDER_CONSTANT) -> np.ndarray:
    height, width, _ = frame.shape
    sides = max(round((height * aspect - width) / 2), 0)
    ends = max(round((width / aspect - height) / 2), 0)
    return cv2.copyMakeBorder(frame, ends, ends, sides, sides, border)


CAMERAS: dict[str, Change] = {
    "unchanged": moved,
    "20% larger": functools.partial(moved, scale=1.2),
    "20% smaller": functools.partial(moved, scale=0.8),
    "10% right and down": functools.partial(moved, shift=0.1),
    "10% left and up": functools.partial(moved, shift=-0.1),
    "30% darker": functools.partial(lit, gain=0.7),
    "30% brighter": functools.partial(lit, gain=1.3),
}
SHAPES: dict[str, Change] = {
    "unchanged": moved,
    "4:3": functools.partial(padded, aspect=4 / 3),
    "16:9": functools.partial(padded, aspect=16 / 9),
    "9:16": functools.partial(padded, aspect=9 / 16),
    "16:9, edge repeated": functools.partial(padded, aspect=16 / 9, border=cv2.BORDER_REPLICATE),
}


def write_changed(clip: Clip, change: Change, file: Path) -> None:
    with av.open(clip.source.path) as video:
        frames = (change(frame.to_ndarray(format="rgb24")) for frame in video.decode(video=0))
        file.write_bytes(encode_video(frames, float(video.streams.video[0].average_rate)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--manifest", type=Path, required=True)
    parser.add_argument("--split", required=True)
    parser.add_argument("--shapes", action="store_true")
    flags = parser.parse_args()
    log.setLevel(logging.ERROR)
    clips = [clip for clip in read_manifest(flags.manifest, 25).clips if clip.split == flags.split]
    references = {clip.id: clip.glosses for clip in clips}
    recognizers = [tsr_jax.load(model) for model in flags.models]
    for name, change in (SHAPES if flags.shapes else CAMERAS).items():
        with tempfile.TemporaryDirectory() as folder:
            files = {clip.id: Path(folder, f"{index}.mp4") for index, clip in enumerate(clips)}
            for clip in clips:
                write_changed(clip, change, files[clip.id])
            rates = []
            for recognizer in recognizers:
                found = {clip: [gloss.gloss for gloss in recognizer.predict(file, 1)] for clip, file in files.items()}
                rates.append(word_errors(edits_by_clip(references, found, "plain"))["wer"])
        print(f"{name:20}" + "".join(f"{rate:7.1f}" for rate in rates) + f"   mean {np.mean(rates):.1f}")


if __name__ == "__main__":
    main()
