"""Losses, decoding and alignment against enumeration of every path."""

import itertools
from collections import defaultdict

import jax
import numpy as np
import pytest

from tsr_jax.ctc.align import label_spans
from tsr_jax.ctc.decode import beam_search, decode
from tsr_jax.ctc.loss import ctc_loss, recognition_loss, seqkd_loss
from tsr_jax.models.temporal import Head


def random_log_probs(seed, steps, classes, sharpness=1.0):
    return np.log(np.random.default_rng(seed).dirichlet(np.full(classes, 1 / sharpness), steps) + 1e-30)


def paths_by_labels(log_probs):
    found = defaultdict(dict)
    for path in itertools.product(range(log_probs.shape[1]), repeat=len(log_probs)):
        labels = tuple(label for label, _ in itertools.groupby(path) if label)
        found[labels][path] = np.exp(log_probs[range(len(path)), path].sum())
    return found


@pytest.mark.parametrize("seed", range(40))
def test_beam_search_equals_brute_force(seed):
    log_probs = random_log_probs(seed, 1 + seed % 6, 2 + seed % 3)
    paths = paths_by_labels(log_probs)
    assert beam_search(log_probs, 500) == max(paths, key=lambda labels: sum(paths[labels].values()))


def unpruned_beam_search(probs, width):
    beam = {(): np.array([1.0, 0.0])}
    for row in probs:
        grown = defaultdict(lambda: np.zeros(2))
        for prefix, (blank, label) in beam.items():
            grown[prefix] += (blank + label) * row[0], label * row[prefix[-1]] if prefix else 0
            for next_label in range(1, len(row)):
                mass = blank if prefix[-1:] == (next_label,) else blank + label
                grown[(*prefix, next_label)][1] += mass * row[next_label]
        beam = dict(sorted(grown.items(), key=lambda item: -item[1].sum())[:width])
    return next(iter(beam))


@pytest.mark.parametrize("seed", range(12))
def test_skipping_hopeless_extensions_changes_nothing(seed):
    log_probs = random_log_probs(seed, 20, 25, sharpness=1 + seed)
    width = (2, 3, 10)[seed % 3]
    assert beam_search(log_probs, width) == unpruned_beam_search(np.exp(log_probs), width)


def test_beam_search_sums_paths_where_greedy_does_not():
    log_probs = np.log([[0.6, 0.4], [0.6, 0.4]])
    assert (decode(log_probs, 1), decode(log_probs, 10)) == ((), (1,))


def test_long_clips_do_not_underflow():
    path = [1, 1, 0, 1, 2, 0] * 300
    log_probs = np.log(np.where(np.eye(400)[path], 0.5, 0.5 / 399))
    assert decode(log_probs, 1) == decode(log_probs, 10) == (1, 1, 2) * 300


@pytest.mark.parametrize("seed", range(5))
def test_spans_lie_on_the_likeliest_path(seed):
    log_probs = random_log_probs(seed, 6, 3)
    for labels, paths in paths_by_labels(log_probs).items():
        path = np.zeros(6, int)
        for label, (first, stop) in zip(labels, label_spans(log_probs, labels), strict=True):
            path[first:stop] = label
        assert tuple(path) == max(paths, key=paths.get)


def test_ctc_loss_is_the_sum_over_paths_and_ignores_padding():
    log_probs = random_log_probs(0, 4, 3).astype(np.float32)
    paths = paths_by_labels(log_probs)
    cases = [(1,), (1, 1), (1, 2, 1, 2), (2, 2, 1), (1, 1, 1), (1, 1, 2, 2)]
    padded = np.concatenate([log_probs, np.full((2, 3), np.nan, np.float32)])
    labels = np.array([case + (0,) * (6 - len(case)) for case in cases])
    head = Head(np.tile(padded, (len(cases), 1, 1)), np.full(len(cases), 4))
    losses, feasible = ctc_loss(head, labels, np.array([len(case) for case in cases]))
    assert feasible.tolist() == [case in paths for case in cases] == [True] * 4 + [False] * 2
    expected = [-np.log(sum(paths[case].values())) if case in paths else 0 for case in cases]
    np.testing.assert_allclose(losses, expected, rtol=1e-5)


@pytest.mark.parametrize("per_label", [False, True])
def test_a_clip_without_a_path_adds_neither_loss_nor_gradient(per_label):
    def loss(logits):
        heads = (Head(logits, np.array([2, 2])),)
        labels = np.array([[1, 2], [1, 1]])
        return recognition_loss(heads, labels, np.array([2, 2]), distillation=0, per_label=per_label)

    (value, left_out), gradient = jax.value_and_grad(loss, has_aux=True)(np.zeros((2, 2, 3), np.float32))
    assert value == pytest.approx(np.log(9) / (2 if per_label else 1))
    assert left_out.tolist() == [False, True]
    assert gradient[0].any() and not gradient[1].any()


def test_seqkd_trains_the_student_alone():
    logits = [random_log_probs(seed, 3, 4)[None] for seed in (0, 1)]
    lengths = np.array([3])
    teacher, student = jax.grad(lambda a, b: seqkd_loss(Head(a, lengths), Head(b, lengths)), (0, 1))(*logits)
    assert not teacher.any() and student[..., 1:].all() and not student[..., 0].any()
