"""The arithmetic behind the pooled scores in docs/results.md."""

from collections import Counter
from pathlib import Path

import pytest

from benchmarks.folds import EXPERIMENTS, held_out
from benchmarks.pooled import by_seed, difference, pool
from tsr_jax.corpora.clips import Clip
from tsr_jax.video.source import Source


@pytest.mark.parametrize("corpus", ["boston", "isl"])
def test_folds_test_each_clip_once(corpus):
    signers = "aaaabbbccdde"
    clips = [Clip(str(n), "", ("A",), Source(Path(str(n))), "", signer) for n, signer in enumerate(signers)]
    folds = [held_out(clips, EXPERIMENTS[corpus], fold) for fold in range(3)]
    assert Counter(clip for fold in folds for clip in fold) == Counter(clips)
    if corpus == "isl":
        assert [{clip.signer for clip in fold} for fold in folds] == [{"a", "d"}, {"b", "e"}, {"c"}]


def test_seeds_are_summed_within_each_unit_of_the_bootstrap():
    runs = [
        {"seed": 0, "fold": 0, "words": [2, 3], "dense": [0, 1], "guided": [1, 1]},
        {"seed": 0, "fold": 1, "words": [5], "dense": [1], "guided": [2]},
        {"seed": 1, "fold": 0, "words": [2, 3], "dense": [2, 1], "guided": [2, 2]},
        {"seed": 1, "fold": 1, "words": [5], "dense": [0], "guided": [1]},
    ]
    assert [list(counts) for counts in pool(runs, "dense").values()] == [[2, 4], [2, 6], [1, 10]]
    assert by_seed(runs, "dense") == "25.0 (20.0, 30.0 by seed)"

    for run in runs:
        run["signers"] = ["ab"[run["fold"]]] * len(run["words"])
    assert [list(counts) for counts in pool(runs, "dense").values()] == [[4, 10], [1, 10]]
    # Both signers lose two words in ten, so every draw of signers does.
    assert difference(runs, "guided", "dense") == "+20.0 (+20.0 to +20.0)"
