"""Recognising and aligning glosses with a trained model."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from flax.errors import ScopeParamShapeError

from tsr_jax.errors import InputError, as_input_error, name_some
from tsr_jax.inference.compiled import CompiledModel
from tsr_jax.inference.feeds import Feed, Needs, sentence_feeds, video_feeds
from tsr_jax.inference.transcript import Gloss, Transcript
from tsr_jax.inference.transcription import ClipInfo, Transcription
from tsr_jax.limits import MAX_SENTENCE_FRAMES
from tsr_jax.methods import Method
from tsr_jax.models.catalog import create_base_model
from tsr_jax.progress import log, progress_bar
from tsr_jax.runtime import compute_dtype
from tsr_jax.saved.model import SavedModel
from tsr_jax.video.source import Crop, Source

MAX_RESTS_NAMED = 50


class Recognizer:
    """A trained model, ready to run. Get one from `tsr_jax.load`."""

    def __init__(self, model: SavedModel, code: Mapping[str, Any], precision: str = "auto"):
        self.model = model
        base_model = create_base_model(model.architecture, model.classes, code, dtype=compute_dtype(precision))
        self.compiled = CompiledModel(base_model, model.variables, model.upsamplers, model.preprocessing.size)

    @property
    def frame_size(self) -> int:
        """The side, in pixels, of the frames that the model was trained on."""
        return self.model.preprocessing.size

    def predict(
        self,
        video: str | Path,
        factor: int | None = None,
        *,
        method: str | None = None,
        fps: float | None = None,
        crop: Crop | None = None,
        reframe: bool = True,
    ) -> list[Gloss]:
        """The glosses of a video file or a folder of frames, of any length.

        Args:
            video: The file or folder.
            factor: Run the extractor on one frame in this many. `None` means the model's own factor.
            method: How the other frames are rebuilt. `None` means the model's own way.
            fps: The rate of a folder of frames. `None` means the model's own rate.
            crop: The part of the picture to read, as (left, top, width, height) in pixels.
            reframe: Bring a picture of another shape to that of the training videos.
        """
        source = Source(Path(video), fps or 0.0, crop=crop, reframe=reframe)
        return _only(self.predict_all([source], self.model.choose(factor, method)))

    def align(
        self,
        video: str | Path,
        glosses: Sequence[str],
        factor: int | None = None,
        *,
        method: str | None = None,
        fps: float | None = None,
        crop: Crop | None = None,
        reframe: bool = True,
    ) -> list[Gloss]:
        """The times of these glosses in a video that shows just them. The other arguments are those of `predict`."""
        source = Source(Path(video), fps or 0.0, crop=crop, reframe=reframe)
        return _only(self.align_all([(source, glosses)], self.model.choose(factor, method)))

    def predict_all(self, sources: Sequence[Source], method: Method) -> Iterator[Transcript | InputError]:
        """The glosses of each source, or what is wrong with it."""
        clips = [self._describe(source) for source in sources]
        feeds = video_feeds(sources, self.model.preprocessing, Needs([method]))
        for clip, result in zip(clips, self.transcribe(clips, feeds, [method], whole=False), strict=True):
            if isinstance(result, InputError):
                yield result
            else:
                _report_rests(clip.name, result.rests)
                yield result.transcript(method)

    def align_all(self, known: Sequence[tuple[Source, Sequence[str]]], method: Method) -> list[Transcript | InputError]:
        """The times of each source's glosses, or what is wrong with it."""
        sources = [source for source, _ in known]
        order = sorted(range(len(known)), key=lambda index: (sources[index].path, sources[index].start))
        clips = [self._describe(*known[index]) for index in order]
        feeds = sentence_feeds([sources[index] for index in order], self.model.preprocessing, Needs([method]))
        transcriptions = self.transcribe(clips, feeds, [method], whole=True)
        results = {}
        for index, result in zip(progress_bar(order, "Aligning", "clip"), transcriptions, strict=True):
            results[index] = result if isinstance(result, InputError) else result.transcript(method)
        return [results[index] for index in range(len(known))]

    def transcribe(
        self, clips: Sequence[ClipInfo], feeds: Iterable[Feed], methods: Sequence[Method], *, whole: bool
    ) -> Iterator[Transcription | InputError]:
        """Each clip's finished transcription, or what is wrong with it. Later clips are fed while earlier ones wait."""
        extraction = self.compiled.extraction()
        waiting: deque[Transcription | InputError] = deque()
        for clip, feed in zip(clips, feeds, strict=True):
            transcription = Transcription(self.model, self.compiled, extraction, clip, methods, whole=whole)
            try:
                for frame in feed:
                    transcription.feed(frame.picture, frame.thumbnail)
                    while waiting and _needs_no_wait(waiting[0]):
                        yield _finished(waiting.popleft())
                transcription.end()
                waiting.append(transcription)
            except (InputError, OSError) as error:
                waiting.append(as_input_error(error))
        extraction.flush()
        yield from map(_finished, waiting)

    def _describe(self, source: Source, known_glosses: Sequence[str] | None = None) -> ClipInfo:
        first_frame, _ = source.frame_range(self.model.preprocessing.fps)
        return ClipInfo(str(source.path), first_frame, known_glosses)

    def log_probs(self, frames: np.ndarray, factor: int | None = None, *, method: str | None = None) -> np.ndarray:
        """Head 1 as (steps, classes), from every frame of a clip as (T, H, W, 3) uint8 RGB. Class 0 is the blank.

        The frames are neither resized nor cropped.
        """
        frames = np.asarray(frames)
        if frames.dtype != np.uint8 or frames.ndim != 4 or frames.shape[3] != 3 or not frames.size:
            raise InputError(f"frames must be uint8 of shape (T, H, W, 3), not {frames.dtype} of shape {frames.shape}")
        if len(frames) > MAX_SENTENCE_FRAMES:
            raise InputError(f"{len(frames)} frames are more than the limit of {MAX_SENTENCE_FRAMES}")
        chosen = self.model.choose(factor, method)
        try:
            return self.compiled.read(self.compiled.pick(frames, chosen), chosen).decoded
        except ScopeParamShapeError as error:
            raise InputError(
                f"This model takes frames of {self.frame_size} px a side, not {frames.shape[1:3]}"
            ) from error


def _needs_no_wait(result: Transcription | InputError) -> bool:
    return isinstance(result, InputError) or result.has_features


def _finished(result: Transcription | InputError) -> Transcription | InputError:
    if isinstance(result, Transcription):
        try:
            result.finish()
        except InputError as error:
            return error
    return result


def _report_rests(name: str, rests: Sequence[tuple[float, float]]) -> None:
    if rests:
        seconds = sum(stop - start for start, stop in rests)
        listing = name_some([f"{start:.1f} to {stop:.1f} s" for start, stop in rests], MAX_RESTS_NAMED)
        log.warning(f"{name}: skipped {seconds:.1f} s in which nothing moves: {listing}")


def _only(results: Iterable[Transcript | InputError]) -> list[Gloss]:
    (result,) = results
    if isinstance(result, InputError):
        raise result
    return list(result.glosses)
