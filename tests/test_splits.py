"""Automatic splits, overlaps between clips, and what a model remembers of them."""

import itertools
import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from tsr_jax.corpora.clips import Clip
from tsr_jax.corpora.overlap import Span, overlapping_pairs
from tsr_jax.corpora.splits import assign_splits, describe_signers
from tsr_jax.errors import InputError
from tsr_jax.video.source import Source


def clips(count, signers=0, recordings=0):
    return [
        Clip(
            f"{n}.mp4",
            "",
            ("A",),
            Source(Path()),
            "",
            f"s{n % signers}" if signers else "",
            f"r{n % recordings}" if recordings else "",
        )
        for n in range(count)
    ]


def signed_by(*sizes):
    signers = [f"s{number}" for number, size in enumerate(sizes) for _ in range(size)]
    return [replace(clip, signer=signer) for clip, signer in zip(clips(len(signers)), signers, strict=True)]


def splits_of(assigned, key):
    found = {}
    for clip in assigned:
        found.setdefault(getattr(clip, key), set()).add(clip.split)
    return found


def test_splitting_ignores_row_order_and_keeps_its_shares():
    listed = clips(100)
    assigned = splits_of(assign_splits(listed, 0.1, 0.2), "id")
    random.Random(0).shuffle(listed)
    assert splits_of(assign_splits(listed, 0.1, 0.2), "id") == assigned
    assert [list(assigned.values()).count({split}) for split in ("train", "dev", "test")] == [70, 10, 20]


@pytest.mark.parametrize(
    ("signers", "recordings", "whole"), [(8, 0, ["signer"]), (3, 20, ["recording"]), (12, 18, ["signer", "recording"])]
)
def test_signers_and_recordings_stay_together(signers, recordings, whole):
    assigned = assign_splits(clips(72, signers, recordings), 0.1, 0.1)
    assert {clip.split for clip in assigned} == {"train", "dev", "test"}
    for key in whole:
        assert all(len(splits) == 1 for splits in splits_of(assigned, key).values())


def test_a_missing_dev_split_comes_from_train_alone():
    listed = [replace(clip, split="test" if n < 10 else "train") for n, clip in enumerate(clips(40))]
    assigned = assign_splits(listed, 0.1, 0.1)
    assert assigned[:10] == listed[:10]
    assert sorted(clip.split for clip in assigned[10:]) == ["dev"] * 3 + ["train"] * 27
    assert assign_splits(listed, 0, 0.1) == listed


def test_too_few_clips_to_split():
    assert sorted(clip.split for clip in assign_splits(clips(3), 0.1, 0.1)) == ["dev", "test", "train"]
    for listed in (clips(2), clips(30, recordings=3)):
        with pytest.raises(InputError, match="too few to hold out test and dev"):
            assign_splits(listed, 0.1, 0.1)


@pytest.mark.parametrize("sizes", set(itertools.permutations([20, 1, 1, 1, 1])))
def test_a_signer_with_most_clips_stays_in_train(sizes):
    assert Counter(clip.split for clip in assign_splits(signed_by(*sizes), 0.1, 0.1)) == {
        "train": 20,
        "dev": 1,
        "test": 3,
    }


def test_train_keeps_half_of_any_corpus_and_no_split_is_empty():
    rng = random.Random(0)
    for _ in range(200):
        listed = signed_by(*(rng.choice([2, 5, 20, 100]) for _ in range(rng.randint(2, 9))))
        counts = Counter(clip.split for clip in assign_splits(listed, 0.1, 0.1))
        assert counts["train"] >= len(listed) / 2 and counts["dev"] and counts["test"]


@pytest.mark.parametrize("signers", [3, 4])
def test_three_or_four_signers_give_test_one_of_its_own(signers):
    assigned = assign_splits(clips(60, signers), 0.1, 0.1)
    assert Counter(clip.split for clip in assigned) == {"test": 60 // signers, "dev": 6, "train": 54 - 60 // signers}
    assert describe_signers(assigned, "test") == "Signers of test who are also in train: 0 of 1."
    assert "in train: 0 of" not in describe_signers(assigned, "dev")


def test_a_blank_signer_cell_mixes_no_signers_and_is_told():
    listed = clips(80, signers=10)
    listed[0] = replace(listed[0], signer="")
    assigned = assign_splits(listed, 0.1, 0.1)
    assert assigned[0].split == "train" and all(len(splits) == 1 for splits in splits_of(assigned, "signer").values())
    assert "1 of those splits' clips name no signer" in describe_signers(assigned, "test")
    assert "does not say" in describe_signers(assign_splits(clips(20), 0.1, 0.1), "test")


@pytest.mark.parametrize("signers", [0, 10])
def test_added_clips_move_no_clip_that_a_model_knows(signers):
    for seed in range(50):
        listed = clips(40, signers)
        random.Random(seed).shuffle(listed)
        earlier = {clip.id: clip.split for clip in assign_splits(listed[:30], 0.1, 0.1)}
        assigned = assign_splits(listed, 0.1, 0.1, earlier)
        assert {clip.id: clip.split for clip in assigned[:30]} == earlier
        if signers:
            assert "in train: 0 of" in describe_signers(assigned, "test") or any(
                clip.split == "test" for clip in assigned[30:]
            )


def test_a_corpus_that_a_model_trained_on_has_nothing_to_hold_out():
    with pytest.raises(InputError, match="was trained on 20 of these 20 clips"):
        assign_splits(clips(20), 0.1, 0.1, {clip.id: "train" for clip in clips(20)})


def test_clips_that_overlap_land_in_one_split():
    assigned = assign_splits(clips(40), 0.2, 0.2, overlaps=[(f"{n}.mp4", f"{n + 20}.mp4") for n in range(20)])
    assert [clip.split for clip in assigned[:20]] == [clip.split for clip in assigned[20:]]


@pytest.mark.parametrize(
    ("change", "overlaps"),
    [
        ({"start": 1}, True),
        ({"start": 50, "end": 53}, True),
        ({"start": 90, "end": 200}, False),
        ({"start": 80, "end": 200}, True),
        ({"crop": None}, True),
        ({"crop": (10, 10, 20, 20)}, True),
        ({"crop": (90, 0, 100, 100)}, False),
        ({"content": "other"}, False),
    ],
)
def test_overlaps_solved_by_hand(change, overlaps):
    span = Span("video", 0, 100, 25, (0, 0, 100, 100))
    assert list(overlapping_pairs([span, span._replace(**change)])) == ([(0, 1)] if overlaps else [])
