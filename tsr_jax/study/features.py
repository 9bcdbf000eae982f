"""A look at the extractor's features: how alike neighbouring frames are, and how well they are rebuilt."""

from typing import NamedTuple

import numpy as np

from tsr_jax.inference.pieces import kept_of
from tsr_jax.job.run import Outcome
from tsr_jax.models.catalog import BASELINES, LEARNED, Method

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
    network = outcome.recognizer.network
    records = corpus.indices("dev") or corpus.indices("train")
    records = records[:: -(-len(records) // CLIPS)]
    clips = [
        network.extract(store.pictures(record, range(store.lengths[record]))).astype(np.float32) for record in records
    ]
    matrices = [*map(correlation, clips)]
    lags = range(min(LAGS, max(map(len, clips))))
    by_lag = np.array([np.concatenate([np.diagonal(matrix, lag) for matrix in matrices]).mean() for lag in lags])

    true = clips[0]
    rebuilt = {}
    pictures = [*store.pictures(records[0], range(len(true)))]
    for method in (Method(name, factor) for name in (*BASELINES, *LEARNED)):
        kept = kept_of(pictures, method)
        rebuilt[method.name] = np.asarray(network.rebuild(true[kept], kept, len(true), method)[0], np.float32)[
            0, : len(true)
        ]
    return Features(corpus.clips[records[0]].id, factor, true, rebuilt, by_lag)
