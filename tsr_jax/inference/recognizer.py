"""Recognising glosses with a trained model."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from flax.errors import ScopeParamShapeError
from jax import Array

from tsr_jax.ctc.align import label_spans
from tsr_jax.ctc.decode import decode
from tsr_jax.data.clips import Source
from tsr_jax.data.video import read_frames
from tsr_jax.errors import InputError
from tsr_jax.inference.folder import Model
from tsr_jax.models.backbone import Backbone, Pack, Variables
from tsr_jax.models.catalog import BASELINES, create_backbone
from tsr_jax.models.tsrnet import TSRNet
from tsr_jax.models.upsamplers import Nearest, Sparse, Upsampler
from tsr_jax.runtime import compute_dtype

# A clip is read whole, and attention takes memory in the square of its length.
MAX_FRAMES = 9000


class Gloss(NamedTuple):
    gloss: str
    start: float  # seconds
    end: float
    confidence: float  # its highest probability at any of its steps


@functools.partial(jax.jit, static_argnums=0)
def _extract(backbone: Backbone, variables: Variables, frames: Array) -> Any:
    return backbone.apply(variables, [Pack(frames, np.ones(len(frames), bool))], train=False, method="extract")


@functools.partial(jax.jit, static_argnums=(0, 1))
def _upsample(upsampler: Upsampler, size: int, variables: Variables, sparse: Sparse) -> Array:
    rebuilt: Any = upsampler.apply(variables, sparse, train=False)
    return rebuilt[:, :size]


@functools.partial(jax.jit, static_argnums=0)
def _read(backbone: Backbone, variables: Variables, features: Array, lengths: Array) -> tuple[Array, Array]:
    heads: Any = backbone.apply(variables, features, lengths, train=False, method="read")
    return jax.nn.log_softmax(heads[0].logits), heads[0].lengths


def _padded_size(steps: int) -> int:
    """The next of 64, 128, 192, 256, 384, 512, 768, ..., so that few shapes are compiled."""
    unit = max(64, 2 ** (steps - 1).bit_length() // 4)
    return -(-steps // unit) * unit


class Recognizer:
    """A trained model, ready to run. Get one from `tsr_jax.load`."""

    def __init__(self, model: Model, code: Mapping[str, Any], precision: str = "auto"):
        self.model = model
        self._backbone = create_backbone(model.architecture, model.classes, code, dtype=compute_dtype(precision))
        self._variables = jax.device_put(model.variables)
        self._upsampler_variables: dict[tuple[str, int], Variables] = {}

    @property
    def frame_size(self) -> int:
        """The side, in pixels, of the frames that the model was trained on."""
        return self.model.preprocessing.size

    def predict(self, video: str | Path, factor: int | None = None, *, fps: float | None = None) -> list[Gloss]:
        """The glosses of a video file or a folder of frames.

        Args:
            video: The file or folder.
            factor: Run the extractor on one frame in this many. `None` means the model's own factor.
            fps: The rate of a folder of frames. `None` means the model's own rate.
        """
        factor, preprocessing = self.check_factor(factor), self.model.preprocessing
        count = 0

        def kept_frames() -> Iterator[np.ndarray]:
            nonlocal count
            for count, frame in enumerate(read_frames(Source(Path(video), fps or 0.0), preprocessing), start=1):
                if count > MAX_FRAMES:
                    raise InputError(f"{video}: longer than the limit of {MAX_FRAMES / preprocessing.fps:.0f} s")
                if (count - 1) % factor == 0:
                    yield preprocessing.crop(frame())

        log_probs = self.read(self.extract(kept_frames()), factor)
        return self.transcribe(log_probs, count)

    def transcribe(self, log_probs: np.ndarray, count: int) -> list[Gloss]:
        """Decodes the (steps, classes) log-probabilities of a clip of `count` frames."""
        preprocessing = self.model.preprocessing
        labels, temporal = decode(log_probs, self.model.beam_width), self._backbone.temporal
        glosses = []
        for label, (first, stop) in zip(labels, label_spans(log_probs, labels), strict=True):
            start = min(temporal.offset + first * temporal.stride, count - 1) / preprocessing.fps
            end = min(temporal.offset + stop * temporal.stride, count) / preprocessing.fps
            confidence = float(np.exp(log_probs[first:stop, label].max()))
            glosses.append(
                Gloss(self.model.vocabulary[label - 1], round(start, 3), round(end, 3), round(confidence, 4))
            )
        return glosses

    def log_probs(self, frames: np.ndarray, factor: int | None = None) -> np.ndarray:
        """Head 1 as (steps, classes), from every frame of a clip as (T, H, W, 3) uint8 RGB. Class 0 is the blank.

        The frames are neither resized nor cropped.
        """
        frames = np.asarray(frames)
        if frames.dtype != np.uint8 or frames.ndim != 4 or frames.shape[3] != 3 or not frames.size:
            raise InputError(f"frames must be uint8 of shape (T, H, W, 3), not {frames.dtype} of shape {frames.shape}")
        if len(frames) > MAX_FRAMES:
            raise InputError(f"{len(frames)} frames are more than the limit of {MAX_FRAMES}")
        factor = self.check_factor(factor)
        try:
            return self.read(self.extract(frames[::factor]), factor)
        except ScopeParamShapeError as error:
            raise InputError(
                f"This model takes frames of {self.frame_size} px a side, not {frames.shape[1:3]}"
            ) from error

    def check_factor(self, factor: int | None) -> int:
        """`factor`, or the model's own for `None`. A TSRNet serves only the factor that it was trained for."""
        factor = self.model.factor if factor is None else factor
        if factor != 1 and ("tsrnet", factor) not in self.model.upsamplers:
            present = ", ".join(["1 (dense)", *(f"{n} ({method})" for method, n in sorted(self.model.upsamplers))])
            raise InputError(f"This model has no upsampler for factor {factor}. Its factors are: {present}")
        return factor

    def extract(self, frames: Iterable[np.ndarray]) -> np.ndarray:
        """The (frames, c) features of (H, W, 3) frames, computed in chunks of one size so that memory stays flat."""
        frames = iter(frames)
        first = next(frames)
        # Small chunks waste less on a CPU, where the last one's filler costs as much as real frames.
        size = int(np.clip(2**18 // first[..., 0].size, 4, 32)) if jax.default_backend() == "cpu" else 64
        frames = itertools.chain([first], frames)
        chunks: list[Array] = []
        count = 0
        while chunk := list(itertools.islice(frames, size)):
            count += len(chunk)
            chunks.append(_extract(self._backbone, self._variables, np.stack(chunk + chunk[-1:] * (size - len(chunk)))))
            # The next chunk is decoded while this one runs, but no more than that.
            jax.block_until_ready(chunks[-2:-1])
        return np.concatenate(jax.device_get(chunks))[:count]

    def read(self, features: np.ndarray, factor: int, method: str = "tsrnet") -> np.ndarray:
        """Head 1's (steps, classes) log-probabilities, from the (kept, c) features of frames 0, factor, ..."""
        size = _padded_size(len(features) * factor)
        kept = -(-size // factor)
        lengths = np.array([len(features)], np.int32)
        padded: Any = np.pad(features, ((0, kept - len(features)), (0, 0)))[None]
        sparse = Sparse(*jax.device_put((padded, np.arange(kept)[None] * factor, lengths, lengths * factor)))
        upsampler, variables = self._upsampler(method, factor)
        rebuilt = _upsample(upsampler, size, variables, sparse)
        log_probs, steps = jax.device_get(_read(self._backbone, self._variables, rebuilt, sparse.dense_lengths))
        if not np.isfinite(log_probs[0, : steps[0]]).all():
            raise InputError("The model's output is not finite: its weights are damaged, or its training diverged")
        return log_probs[0, : steps[0]]

    def _upsampler(self, method: str, factor: int) -> tuple[Upsampler, Variables]:
        if factor == 1 or method in BASELINES:
            return BASELINES.get(method, Nearest)(factor), {}
        block, variables = self.model.upsamplers[method, factor]
        if (method, factor) not in self._upsampler_variables:
            self._upsampler_variables[method, factor] = jax.device_put(variables)
        return TSRNet(factor, block), self._upsampler_variables[method, factor]
