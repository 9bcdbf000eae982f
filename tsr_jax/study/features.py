"""A look at the extractor's features: how alike neighbouring frames are, and how well they are rebuilt."""

from typing import NamedTuple

import numpy as np

from tsr_jax.job.run import Outcome
from tsr_jax.methods import DENSE, methods_at
from tsr_jax.rounding import divide_up

CLIPS = 16
LAGS = 32


class Features(NamedTuple):
    clip: str
    factor: int
    true: np.ndarray  # (T, c), of that clip
    rebuilt: dict[str, np.ndarray]  # each (T, c), by method
    by_lag: np.ndarray  # (lags,), the mean correlation over several clips of frames that far apart


def correlation(features: np.ndarray) -> np.ndarray:
    """(T, T) from (T, c), after taking away the clip's mean, which is mostly the background."""
    centred = features - features.mean(axis=0)
    unit = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-9)
    return unit @ unit.T


def look_at_features(outcome: Outcome, factor: int) -> Features:
    corpus = outcome.stages.corpus
    store = outcome.stages.store
    compiled = outcome.recognizer.compiled

    def pictures(clip: int) -> list[np.ndarray]:
        return list(store.pictures(clip, range(store.lengths[clip])))

    clips = corpus.indices("dev") or corpus.indices("train")
    sample = clips[:: divide_up(len(clips), CLIPS)]
    true = [compiled.pick(pictures(clip), DENSE).features.astype(np.float32) for clip in sample]

    shown = pictures(sample[0])
    rebuilt = {}
    for method in filter(outcome.recognizer.model.can_run, methods_at(factor)):
        padded = compiled.rebuild(compiled.pick(shown, method), method).features
        rebuilt[method.name] = np.asarray(padded, np.float32)[0, : len(shown)]
    return Features(corpus.clips[sample[0]].id, factor, true[0], rebuilt, _correlation_by_lag(true))


def _correlation_by_lag(clips: list[np.ndarray]) -> np.ndarray:
    """(lags,) from each clip's (T, c) features."""
    matrices = [correlation(features) for features in clips]
    means = []
    for lag in range(min(LAGS, max(map(len, clips)))):
        means.append(np.concatenate([np.diagonal(matrix, lag) for matrix in matrices]).mean())
    return np.array(means)
