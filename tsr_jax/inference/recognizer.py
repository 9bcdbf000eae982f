"""Recognising and aligning glosses with a trained model."""

import itertools
import math
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from flax.errors import ScopeParamShapeError

from tsr_jax.ctc.align import label_spans, steps_needed
from tsr_jax.ctc.decode import decode
from tsr_jax.errors import InputError, name_some
from tsr_jax.inference.compiled import CompiledModel, Reading
from tsr_jax.inference.pieces import kept_of, read_pieces, read_whole
from tsr_jax.inference.timing import stitch, widen
from tsr_jax.inference.transcript import Gloss, Transcript
from tsr_jax.inference.windows import Windows, refusing_long_signing
from tsr_jax.models.catalog import Method, create_base_model
from tsr_jax.parallel import chained
from tsr_jax.progress import log, progress_bar
from tsr_jax.runtime import compute_dtype
from tsr_jax.saved.model import SavedModel
from tsr_jax.video.container import stated_seconds
from tsr_jax.video.source import Crop, Source

# The most that is read as one sentence: attention takes memory in the square of its length.
MAX_FRAMES = 9000
# A window's length, in longest training clips.
WINDOW_SENTENCES = 1.5
MAX_RESTS_NAMED = 50


class Recognizer:
    """A trained model, ready to run. Get one from `tsr_jax.load`."""

    def __init__(self, model: SavedModel, code: Mapping[str, Any], precision: str = "auto"):
        self.model = model
        base_model = create_base_model(model.architecture, model.classes, code, dtype=compute_dtype(precision))
        self.network = CompiledModel(base_model, model.variables, model.upsamplers, model.preprocessing.size)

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
        """The glosses of each source, or what is wrong with it. Threads decode while the networks run."""
        preprocessing = self.model.preprocessing
        longest = min(max(math.ceil(WINDOW_SENTENCES * self.model.sentence_frames), 16 * method.factor), MAX_FRAMES)

        def read(source: Source) -> Iterator[Any]:
            stream = read_pieces(source, self.model, method, longest)
            if self.model.join == 1:
                return refusing_long_signing(stream, source, longest, preprocessing.fps)
            return stream

        pieces: Iterator[Any] = self.network.extract_stream(chained(map(read, sources), workers=0))
        for source in sources:
            yield self._follow(source, pieces, method, Windows(longest, preprocessing.fps))

    def _follow(
        self, source: Source, pieces: Iterator[Any], method: Method, windows: Windows
    ) -> Transcript | InputError:
        """Takes one source's pieces from the stream."""
        fps = self.model.preprocessing.fps
        previous_stop = 0
        glosses: list[Gloss] = []
        skipped = []
        first, _ = source.frame_range(fps)
        with progress_bar(None, source.path.name, "frame") as bar:
            for piece, features in pieces:
                if isinstance(piece, InputError):
                    return piece
                for window in windows.add(piece, features):
                    skipped.append((previous_stop, window.start))
                    count = window.stop - window.start
                    reading = self.network.read(window.features, window.positions, count, method)
                    found = self.transcribe(reading, count, first + window.start)
                    stitch(glosses, found, (first + window.start) / fps, (first + previous_stop) / fps)
                    previous_stop = window.stop
                if piece.last:
                    break
                bar.total = bar.total or round((stated_seconds(source.path) or 0) * fps)
                bar.update(piece.stop - bar.n)
        _report_rests(source, [*skipped, (previous_stop, piece.stop)], fps)
        return Transcript(str(source.path), glosses, first / fps, (first + piece.stop) / fps)

    def align_all(self, clips: Sequence[tuple[Source, Sequence[str]]], method: Method) -> list[Transcript | InputError]:
        """Forced alignment of each source with its glosses. A video is decoded once for all of its stretches."""
        preprocessing = self.model.preprocessing
        order = sorted(range(len(clips)), key=lambda index: (clips[index][0].path, clips[index][0].start))
        videos = itertools.groupby((clips[index][0] for index in order), key=lambda source: source.path)
        streams = (read_whole([*sources], preprocessing, method, MAX_FRAMES) for _, sources in videos)
        extracted: Iterator[Any] = self.network.extract_stream(chained(streams, workers=0))
        results: dict[int, Transcript | InputError] = {}
        for index, (piece, features) in zip(progress_bar(order, "Aligning", "clip"), extracted, strict=True):
            if isinstance(piece, InputError):
                results[index] = piece
                continue
            reading = self.network.read(features, piece.positions, piece.stop, method)
            results[index] = self._force(clips[index][0], clips[index][1], reading, piece.stop)
        return [results[index] for index in range(len(clips))]

    def _force(self, source: Source, glosses: Sequence[str], reading: Reading, count: int) -> Transcript | InputError:
        fps = self.model.preprocessing.fps
        classes = self.model.class_by_gloss()
        # Text output writes a space inside a gloss as an underscore.
        classes = {gloss.replace(" ", "_"): label for gloss, label in classes.items()} | classes
        glosses = [unicodedata.normalize("NFC", gloss) for gloss in glosses]
        where = f"{source.path}" + f" from {source.start:g} s" * bool(source.start)
        if unknown := sorted(set(glosses) - classes.keys()):
            return InputError(f"{where}: the model does not know {name_some(unknown)}")
        if not 0 < steps_needed(glosses) <= len(reading.decoded):
            return InputError(
                f"{where}: {count / fps:.2f} s hold 1 to {len(reading.decoded)} glosses, less one for each repeat"
            )
        first, _ = source.frame_range(fps)
        timed = self._time([classes[gloss] for gloss in glosses], reading, count, first)
        return Transcript(str(source.path), timed, first / fps, (first + count) / fps)

    def transcribe(self, reading: Reading, count: int, first: int = 0) -> list[Gloss]:
        """Decodes the reading of `count` frames from frame `first`."""
        return self._time(decode(reading.decoded, self.model.beam_width), reading, count, first)

    def _time(self, labels: Sequence[int], reading: Reading, count: int, first: int) -> list[Gloss]:
        fps = self.model.preprocessing.fps
        temporal = self.network.base_model.temporal
        steps = np.reshape(label_spans(reading.local, labels), (-1, 2))
        frames = np.minimum(temporal.offset + steps * temporal.stride, [count - 1, count])
        times = np.round(first / fps + widen(frames / fps, count / fps), 3).tolist()
        peaks = [
            reading.decoded[slice(*span), label].max()
            for label, span in zip(labels, label_spans(reading.decoded, labels), strict=True)
        ]
        return [
            Gloss(self.model.vocabulary[label - 1], start, end, round(math.exp(peak), 4))
            for label, (start, end), peak in zip(labels, times, peaks, strict=True)
        ]

    def log_probs(self, frames: np.ndarray, factor: int | None = None, *, method: str | None = None) -> np.ndarray:
        """Head 1 as (steps, classes), from every frame of a clip as (T, H, W, 3) uint8 RGB. Class 0 is the blank.

        The frames are neither resized nor cropped.
        """
        frames = np.asarray(frames)
        if frames.dtype != np.uint8 or frames.ndim != 4 or frames.shape[3] != 3 or not frames.size:
            raise InputError(f"frames must be uint8 of shape (T, H, W, 3), not {frames.dtype} of shape {frames.shape}")
        if len(frames) > MAX_FRAMES:
            raise InputError(f"{len(frames)} frames are more than the limit of {MAX_FRAMES}")
        chosen = self.model.choose(factor, method)
        positions = kept_of(frames, chosen)
        try:
            features = self.network.extract(frames[position] for position in positions)
            return self.network.read(features, positions, len(frames), chosen).decoded
        except ScopeParamShapeError as error:
            raise InputError(
                f"This model takes frames of {self.frame_size} px a side, not {frames.shape[1:3]}"
            ) from error


def _report_rests(source: Source, gaps: Sequence[tuple[int, int]], fps: float) -> None:
    """`gaps` run from each window's stop to the next one's start, in frames. Windows that overlap leave none."""
    rests = [(source.start + start / fps, source.start + stop / fps) for start, stop in gaps if start < stop]
    if rests:
        seconds = sum(stop - start for start, stop in rests)
        listing = name_some([f"{start:.1f} to {stop:.1f} s" for start, stop in rests], MAX_RESTS_NAMED)
        log.warning(f"{source.path}: skipped {seconds:.1f} s in which nothing moves: {listing}")


def _only(results: Iterable[Transcript | InputError]) -> list[Gloss]:
    (result,) = results
    if isinstance(result, InputError):
        raise result
    return list(result.glosses)
