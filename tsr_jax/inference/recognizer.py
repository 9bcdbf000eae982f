"""Recognising glosses with a trained model."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from flax.errors import ScopeParamShapeError

from tsr_jax.ctc.align import label_spans
from tsr_jax.ctc.decode import decode
from tsr_jax.data.clips import Source
from tsr_jax.data.parallel import chained
from tsr_jax.data.video import read_frames
from tsr_jax.errors import InputError
from tsr_jax.inference.folder import Model
from tsr_jax.inference.formats import Gloss
from tsr_jax.inference.network import Network
from tsr_jax.models.catalog import create_backbone
from tsr_jax.runtime import compute_dtype

# A clip is read whole, and attention takes memory in the square of its length.
MAX_FRAMES = 9000


class Recognizer:
    """A trained model, ready to run. Get one from `tsr_jax.load`."""

    def __init__(self, model: Model, code: Mapping[str, Any], precision: str = "auto"):
        self.model = model
        backbone = create_backbone(model.architecture, model.classes, code, dtype=compute_dtype(precision))
        self.network = Network(backbone, model.variables, model.upsamplers)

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
        (result,) = self.predict_all([Source(Path(video), fps or 0.0)], factor)
        if isinstance(result, InputError):
            raise result
        return result

    def predict_all(self, sources: Iterable[Source], factor: int | None = None) -> Iterator[list[Gloss] | InputError]:
        """The glosses of each source, or what is wrong with it. Threads decode while the networks run."""
        factor = self.check_factor(factor)
        stream = chained((self._kept_frames(source, factor) for source in sources), workers=0)
        for end, features in self.network.extract_stream(stream):
            yield end if isinstance(end, InputError) else self.transcribe(self.network.read(features, factor), end)

    def _kept_frames(self, source: Source, factor: int) -> Iterator[np.ndarray | int | InputError]:
        """The frames that the extractor sees, and then the number of all frames, or an error."""
        preprocessing, count = self.model.preprocessing, 0
        try:
            for count, frame in enumerate(read_frames(source, preprocessing), start=1):
                if count > MAX_FRAMES:
                    raise InputError(f"{source.path}: longer than the limit of {MAX_FRAMES / preprocessing.fps:.0f} s")
                if (count - 1) % factor == 0:
                    yield preprocessing.crop(frame())
            yield count
        except InputError as error:
            yield error
        except OSError as error:
            yield InputError(f"{error.filename}: {error.strerror}")

    def transcribe(self, log_probs: np.ndarray, count: int) -> list[Gloss]:
        """Decodes the (steps, classes) log-probabilities of a clip of `count` frames."""
        preprocessing = self.model.preprocessing
        labels, temporal = decode(log_probs, self.model.beam_width), self.network.backbone.temporal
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
            return self.network.log_probs(frames, factor)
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
