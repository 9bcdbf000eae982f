"""The losses of a base model's heads."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from tsr_jax.models.layers import length_mask, zero_padding
from tsr_jax.models.temporal import Head

TEMPERATURE = 8.0


def ctc_loss(head: Head, labels: Array, label_lengths: Array) -> tuple[Array, Array]:
    """Each clip's loss for (clips, n) labels, and whether it has a CTC path, both (clips,).

    A clip without a path gets zero: optax would give it a finite loss near 1e5, with real gradients.
    """
    real_labels = length_mask(label_lengths, labels.shape[1])
    repeats = ((labels[:, 1:] == labels[:, :-1]) & real_labels[:, 1:]).sum(axis=1)
    feasible = (head.lengths >= label_lengths + repeats) & (head.lengths > 0)
    with jax.default_matmul_precision("highest"):
        losses = optax.ctc_loss(
            zero_padding(head.logits, head.lengths),
            1.0 - length_mask(head.lengths, head.logits.shape[1]),
            labels,
            1.0 - real_labels,
        )
    return jnp.where(feasible, losses, 0), feasible


def _softened(head: Head) -> Array:
    """(clips, steps, classes - 1) log-probabilities of the glosses alone, at TEMPERATURE."""
    return jax.nn.log_softmax(zero_padding(head.logits[..., 1:], head.lengths) / TEMPERATURE)


def seqkd_loss(teacher: Head, student: Head) -> Array:
    """KL(teacher || student) without the blank, averaged over real steps. The teacher gets no gradient."""
    target = _softened(jax.lax.stop_gradient(teacher))
    estimate = _softened(student)
    # The expm1 terms sum to zero, and cancel the rounding of the two normalisers. Padding is uniform and adds nothing.
    divergence = (jnp.exp(target) * (jnp.expm1(estimate - target) - (estimate - target))).sum()
    return TEMPERATURE**2 * divergence / jnp.maximum(student.lengths.sum(), 1)


def recognition_loss(
    heads: tuple[Head, ...], labels: Array, label_lengths: Array, *, distillation: float, per_label: bool
) -> tuple[Array, Array]:
    """The sum over heads of the mean CTC loss, plus SeqKD.

    Returns:
        The loss, and a (clips,) mask of the clips that some head left out for lack of a CTC path.
    """
    total = jnp.zeros(())
    if distillation and len(heads) > 1:
        total = distillation * seqkd_loss(teacher=heads[0], student=heads[1])
    left_out = jnp.zeros(len(labels), bool)
    for head in heads:
        losses, feasible = ctc_loss(head, labels, label_lengths)
        if per_label:
            losses /= jnp.maximum(label_lengths, 1)
        total += losses.sum() / jnp.maximum(feasible.sum(), 1)
        left_out |= ~feasible & (label_lengths > 0)
    return total, left_out
