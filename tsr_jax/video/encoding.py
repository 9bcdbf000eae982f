"""Writing invented frames as a video."""

import io
import itertools
from collections.abc import Iterable
from fractions import Fraction

import av
import numpy as np


def encode_video(frames: Iterable[np.ndarray], fps: float) -> bytes:
    """An MP4 file of (H, W, 3) uint8 RGB frames."""
    file = io.BytesIO()
    rest = iter(frames)
    first = next(rest)
    with av.open(file, "w", format="mp4") as video:
        # With its macroblock tree on, x264 gives other bytes each time, and so would the demo's scores.
        options = {"crf": "18", "preset": "veryfast", "threads": "1", "x264-params": "mbtree=0:cpu-independent=1"}
        rate = Fraction(fps).limit_denominator(1001)
        stream = video.add_stream("libx264", rate, options, width=first.shape[1], height=first.shape[0])
        for frame in itertools.chain([first], rest):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        video.mux(stream.encode())
    return file.getvalue()
