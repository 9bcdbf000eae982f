"""Calibrating an int8 extractor on the user's clips, and measuring what it changes."""

import functools
import itertools
import math
import timeit
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from tsr_jax.corpora.clips import Clip, Corpus
from tsr_jax.corpora.manifest import Layout, is_manifest
from tsr_jax.corpora.readers import RELEASES, read_corpus
from tsr_jax.corpora.splits import TooFewToSplit, split_corpus
from tsr_jax.corpora.survey import survey
from tsr_jax.ctc.decode import decode
from tsr_jax.defaults import default_config
from tsr_jax.errors import InputError, raise_faults
from tsr_jax.files import cache_dir
from tsr_jax.inference.extraction import as_chunk, chunk_size
from tsr_jax.inference.pieces import kept_of
from tsr_jax.inference.recognizer import Recognizer
from tsr_jax.models.int8 import observe, quantize_variables
from tsr_jax.parallel import in_order
from tsr_jax.progress import log, progress_bar
from tsr_jax.saved.model import SavedModel
from tsr_jax.scoring.alignment import align
from tsr_jax.video.frames import read_frames
from tsr_jax.video.source import Source

# Ranges settle long before these.
MAX_CLIPS = 64
MAX_FRAMES = 600
CALIBRATION_FRAMES = 512
TIMED_FRAMES = 64


class Kept(NamedTuple):
    frames: list[np.ndarray]  # each (size, size, 3)
    positions: list[int]
    total: int  # of the clip's frames


class Report(NamedTuple):
    mean_cosine: float
    lowest_cosine: float
    relative_error: float
    changed: int  # edits between the two models' glosses
    glosses: int


def calibration_sources(
    model: SavedModel, inputs: Sequence[Source], reader: str | None, layout: Layout
) -> list[Source]:
    """An even choice among the clips named, and the training clips of the corpora named."""
    if reader and reader not in RELEASES:
        raise InputError(f"--reader={reader}: choose from {', '.join(RELEASES)}")
    sources = []
    for source in inputs:
        if not (reader or is_manifest(source.path)):
            sources.append(source)
            continue
        fps = source.folder_fps or model.preprocessing.fps
        for clip in _training_clips(model, read_corpus(reader or "manifest", str(source.path), Path(), fps, layout)):
            sources.append(replace(clip.source, crop=clip.source.crop or source.crop, reframe=source.reframe))
    if not sources:
        raise InputError(f"{inputs[0].path}: has no training clip to calibrate on")
    return sources[:: math.ceil(len(sources) / MAX_CLIPS)]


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


def _clips(model: SavedModel, sources: Sequence[Source], description: str) -> Iterator[Kept]:

    def read(source: Source) -> Kept:
        frames = itertools.islice(read_frames(source, model.preprocessing), MAX_FRAMES)
        pictures = [model.preprocessing.crop(frame()) for frame in frames]
        positions = kept_of(pictures, model.own)
        return Kept([pictures[position] for position in positions], positions, len(pictures))

    return iter(progress_bar(in_order(read, sources, workers=0), description, "clip", total=len(sources)))


def quantize_model(original: Recognizer, sources: Sequence[Source]) -> SavedModel:
    model = original.model
    if "int8" in model.variables:
        raise InputError("This model is quantized already")
    variables = jax.device_put(model.variables)
    seen = []
    for clip, _, _ in _clips(model, sources, "Calibrating"):
        sample = clip[:: -(-len(clip) * len(sources) // CALIBRATION_FRAMES)]
        size = chunk_size(clip[0])
        for start in range(0, len(sample), size):
            chunk = as_chunk(sample[start : start + size])
            seen.append(jax.device_get(observe(original.network.base_model, variables, chunk)))
    if not seen[0]:
        raise InputError(f"{model.architecture.extractor} has no Conv2d or Dense of tsr_jax.models.layers to quantize")
    return replace(model, variables=quantize_variables(model.variables, seen))


def compare(original: Recognizer, quantized: Recognizer, sources: Sequence[Source]) -> Report:
    model = original.model
    networks = (original.network, quantized.network)
    products = []
    changed = 0
    glosses = 0
    for clip, positions, count in _clips(model, sources, "Comparing"):
        exact, rough = (network.extract(clip) for network in networks)
        products.append([(a * b).sum(axis=1) for a, b in ((exact, exact), (exact, rough), (rough, rough))])
        before, after = (
            [*map(str, decode(network.read(features, positions, count, model.own).decoded, model.beam_width))]
            for network, features in zip(networks, (exact, rough), strict=True)
        )
        changed += sum(edit.kind != "correct" for edit in align(before, after))
        glosses += len(before)
    square, mixed, rough_square = np.concatenate(products, axis=1, dtype=np.float64) + 1e-12
    cosines = mixed / np.sqrt(square * rough_square)
    error = np.sqrt(max((square - 2 * mixed + rough_square).sum(), 0) / square.sum())
    return Report(cosines.mean(), cosines.min(), error, changed, glosses)


def speedup(original: Recognizer, quantized: Recognizer) -> float:
    """How many times as fast the int8 extractor is on this machine. Time does not depend on what the frames show."""
    frames = np.zeros((TIMED_FRAMES, original.frame_size, original.frame_size, 3), np.uint8)
    runs = [functools.partial(each.network.extract, frames) for each in (original, quantized)]
    float_seconds, int8_seconds = np.min([[timeit.timeit(run, number=1) for run in runs] for _ in range(4)], axis=0)
    return float(float_seconds / int8_seconds)
