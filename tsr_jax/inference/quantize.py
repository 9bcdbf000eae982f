"""Calibrating an int8 extractor on the user's clips, and measuring what it changes."""

import itertools
import math
import timeit
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from tsr_jax.corpora.clips import Clip, Corpus
from tsr_jax.corpora.options import ReadOptions
from tsr_jax.corpora.readers import is_corpus, read_corpus
from tsr_jax.corpora.splits import TooFewToSplit, split_corpus
from tsr_jax.corpora.survey import survey
from tsr_jax.defaults import default_config
from tsr_jax.errors import InputError, raise_faults
from tsr_jax.files import cache_dir
from tsr_jax.inference.extraction import as_chunk, chunk_size
from tsr_jax.inference.feeds import Frame
from tsr_jax.inference.recognizer import Recognizer
from tsr_jax.inference.transcription import ClipInfo
from tsr_jax.models.int8 import observe, quantize_variables
from tsr_jax.parallel import in_order
from tsr_jax.progress import log, progress_bar
from tsr_jax.rounding import divide_up
from tsr_jax.saved.model import SavedModel
from tsr_jax.scoring.alignment import cheapest_edits
from tsr_jax.video.frames import read_frames
from tsr_jax.video.source import Source

# The layers' ranges settle long before these.
MAX_CLIPS = 64
MAX_CLIP_FRAMES = 600
CALIBRATION_FRAMES = 512
TIMED_FRAMES = 64
TINY = 1e-12


class Report(NamedTuple):
    mean_cosine: float
    lowest_cosine: float
    relative_error: float
    changed: int  # edits between the two models' glosses
    glosses: int


def calibration_sources(model: SavedModel, inputs: Sequence[Source], options: ReadOptions) -> list[Source]:
    """An even choice among the clips named, and the training clips of the corpora named."""
    options = options._replace(folder_fps=options.folder_fps or model.preprocessing.fps)
    sources = []
    for source in inputs:
        if is_corpus(source.path, options):
            clips = _training_clips(model, read_corpus(source.path, options))
            sources += [clip.source.framed_like(source) for clip in clips]
        else:
            sources.append(source)
    if not sources:
        raise InputError(f"{inputs[0].path}: has no training clip to calibrate on")
    return sources[:: divide_up(len(sources), MAX_CLIPS)]


def _training_clips(model: SavedModel, corpus: Corpus) -> list[Clip]:
    """Those that were not held out from the model, and that `evaluate` would not hold out."""
    raise_faults("The corpus", corpus.faults)
    clips = corpus.clips
    if not corpus.release:
        footage = survey(corpus, cache_dir(), math.inf, workers=0)
        shares = default_config().data
        try:
            clips = split_corpus(corpus, footage, shares.dev_share, shares.test_share, model.history).clips
        except TooFewToSplit:
            log.info("The corpus has nothing to hold out, so all of its clips that may be in train are used.")
        earlier = model.history.splits_of(footage)
        clips = [clip for clip, split in zip(clips, earlier, strict=True) if split in ("", "train")]
    return [clip for clip in clips if clip.split in ("", "train")]


def _clips(model: SavedModel, sources: Sequence[Source], description: str) -> Iterator[list[np.ndarray]]:
    """Each clip's first (size, size, 3) pictures."""

    def read(source: Source) -> list[np.ndarray]:
        frames = itertools.islice(read_frames(source, model.preprocessing), MAX_CLIP_FRAMES)
        return [model.preprocessing.crop(frame()) for frame in frames]

    return iter(progress_bar(in_order(read, sources, workers=0), description, "clip", total=len(sources)))


def quantize_model(original: Recognizer, sources: Sequence[Source]) -> SavedModel:
    model = original.model
    if "int8" in model.variables:
        raise InputError("This model is quantized already")
    variables = jax.device_put(model.variables)
    calibrations = []
    for pictures in _clips(model, sources, "Calibrating"):
        kept = [frame.picture for frame in model.own.picker().pick(pictures)]
        sample = kept[:: divide_up(len(kept) * len(sources), CALIBRATION_FRAMES)]
        for frames in itertools.batched(sample, chunk_size(sample[0])):
            seen = observe(original.compiled.base_model, variables, as_chunk(list(frames)))
            calibrations.append(jax.device_get(seen))
    if not calibrations[0]:
        raise InputError(f"{model.architecture.extractor} has no Conv2d or Dense of tsr_jax.models.layers to quantize")
    return replace(model, variables=quantize_variables(model.variables, calibrations))


def compare(original: Recognizer, quantized: Recognizer, sources: Sequence[Source]) -> Report:
    cosines: list[float] = []
    squared_error = 0.0
    squared_size = TINY
    changed = 0
    glosses = 0
    for source, pictures in zip(sources, _clips(original.model, sources, "Comparing"), strict=True):
        exact, before = _features_and_glosses(original, source, pictures)
        rough, after = _features_and_glosses(quantized, source, pictures)
        cosines.extend(_cosines(exact, rough))
        squared_error += np.square(rough - exact).sum()
        squared_size += np.square(exact).sum()
        changed += sum(edit.kind != "correct" for edit in cheapest_edits(before, after))
        glosses += len(before)
    return Report(float(np.mean(cosines)), min(cosines), math.sqrt(squared_error / squared_size), changed, glosses)


def _features_and_glosses(
    recognizer: Recognizer, source: Source, pictures: list[np.ndarray]
) -> tuple[np.ndarray, list[str]]:
    """The (kept, c) features of one clip, and what the model reads from them."""
    method = recognizer.model.own
    (result,) = recognizer.transcribe([ClipInfo(str(source.path))], [map(Frame, pictures)], [method], whole=True)
    if isinstance(result, InputError):
        raise result
    assert result.last_picked is not None
    glosses = [gloss.gloss for gloss in result.transcript(method).glosses]
    return result.last_picked.features.astype(np.float64), glosses


def _cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between the rows of two (frames, c) arrays. Two rows of zeros agree fully."""
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return (np.vecdot(first, second) + TINY) / (lengths + TINY)


def speedup(original: Recognizer, quantized: Recognizer) -> float:
    """How many times as fast the int8 extractor is on this machine. Time does not depend on what the frames show."""
    frames = np.zeros((TIMED_FRAMES, original.frame_size, original.frame_size, 3), np.uint8)

    def seconds(recognizer: Recognizer) -> float:
        return timeit.timeit(lambda: recognizer.compiled.extraction().extract(frames), number=1)

    rounds = [(seconds(original), seconds(quantized)) for _ in range(4)]
    float_seconds, int8_seconds = np.min(rounds, axis=0)
    return float(float_seconds / int8_seconds)
