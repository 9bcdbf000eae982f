"""A bidirectional LSTM with PyTorch's parameters and a hand-written backward pass.

Differentiating a scan adds up the recurrent weight's gradient step by step, which takes most of the time.
Here the backward scan yields only the gates' gradients, and one product turns them into the weight's.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from tsr_jax.models.layers import Dropout, length_mask, torch_uniform

Pair = tuple[Array, Array]


def _product(x: Array, weights: Array) -> Array:
    """(2, clips, m) times (2, m, n), in the weights' type, to float32 (2, clips, n)."""
    return jnp.matmul(x.astype(weights.dtype), weights, preferred_element_type=jnp.float32)


def _cell(gates: Array, cell: Array, real: Array) -> Pair:
    """The next (hidden, cell) from (..., 4h) gates in the order i, f, g, o. Both are zero on padding."""
    i, f, g, o = jnp.split(gates, 4, axis=-1)
    cell = nn.sigmoid(f) * cell + nn.sigmoid(i) * jnp.tanh(g)
    return jnp.where(real, nn.sigmoid(o) * jnp.tanh(cell), 0), jnp.where(real, cell, 0)


def _forward(inputs: Array, recurrent: Array, real: Array) -> tuple[Array, tuple[Array, ...]]:
    def step(state: Pair, now: Pair) -> tuple[Pair, tuple[Array, Array, Array]]:
        previous_hidden, previous_cell = state
        from_input, is_real = now
        gates = from_input + _product(previous_hidden, recurrent)
        hidden, cell = _cell(gates, previous_cell, is_real)
        return (hidden, cell), (hidden, gates, previous_cell)

    zeros = jnp.zeros((*inputs.shape[1:3], recurrent.shape[1]), jnp.float32)
    history: tuple[Array, Array, Array] = jax.lax.scan(step, (zeros, zeros), (inputs, real))[1]
    hidden, gates, previous_cells = history
    return hidden, (hidden, gates, previous_cells, recurrent, real)


def _backward(saved: tuple[Array, ...], d_outputs: Array) -> tuple[Array, Array, None]:
    hidden, gates, previous_cells, recurrent, real = saved
    # Without the barrier, XLA transposes again at every step.
    transposed = jax.lax.optimization_barrier(recurrent.swapaxes(1, 2))

    def step(d_state: Pair, now: tuple[Array, ...]) -> tuple[Pair, Array]:
        d_hidden, d_cell = d_state
        d_output, gates, previous_cell, real = now
        _, pull_back = jax.vjp(lambda gates, cell: _cell(gates, cell, real), gates, previous_cell)
        d_gates, d_cell = pull_back((d_hidden + d_output, d_cell))
        return (_product(d_gates, transposed), d_cell), d_gates

    zeros = jnp.zeros_like(hidden[0])
    _, d_gates = jax.lax.scan(step, (zeros, zeros), (d_outputs, gates, previous_cells, real), reverse=True)
    d_recurrent = jnp.einsum("tdbh,tdbg->dhg", hidden[:-1].astype(recurrent.dtype), d_gates[1:].astype(recurrent.dtype))
    return d_gates, d_recurrent, None


@jax.custom_vjp
def recur(inputs: Array, recurrent: Array, real: Array) -> Array:
    """Runs both directions in one scan.

    Args:
        inputs: (time, 2, clips, 4h) float32, the inputs' share of the gates.
        recurrent: (2, h, 4h).
        real: (time, 2, clips, 1), false on padding.

    Returns:
        (time, 2, clips, h) float32.
    """
    return _forward(inputs, recurrent, real)[0]


recur.defvjp(_forward, _backward)


class Direction(nn.Module):
    hidden: int

    @nn.compact
    def __call__(self, x: Array) -> Pair:
        """Projects (time, clips, c) to (time, clips, 4h) outside the scan; also gives the (h, 4h) recurrent weight."""
        initialise = torch_uniform(self.hidden)
        gates = 4 * self.hidden
        kernel = self.param("weight_ih", initialise, (x.shape[-1], gates)).astype(x.dtype)
        recurrent = self.param("weight_hh", initialise, (self.hidden, gates)).astype(x.dtype)
        bias = self.param("bias_ih", initialise, (gates,)) + self.param("bias_hh", initialise, (gates,))
        return jnp.matmul(x, kernel, preferred_element_type=jnp.float32) + bias, recurrent


class BiLSTM(nn.Module):
    """Two layers, with dropout between them."""

    features: int
    dropout: float

    @nn.compact
    def __call__(self, x: Array, lengths: Array, train: bool) -> Array:
        """(clips, time, c) to (clips, time, features), half from each direction, zero on padding."""
        mask = length_mask(lengths, x.shape[1]).T[..., None]
        # Reversed, a clip's padding comes first, and the state stays zero until its last real step.
        real = jnp.stack([mask, mask[::-1]], axis=1)
        for layer in range(2):
            if layer > 0:
                x = Dropout(self.dropout)(x, train)
            steps = jnp.where(mask, x.swapaxes(0, 1), 0)
            ahead, ahead_weight = Direction(self.features // 2, name=f"l{layer}")(steps)
            back, back_weight = Direction(self.features // 2, name=f"l{layer}_reverse")(steps)
            hidden = recur(jnp.stack([ahead, back[::-1]], axis=1), jnp.stack([ahead_weight, back_weight]), real)
            x = jnp.concatenate([hidden[:, 0], hidden[::-1, 1]], axis=-1).swapaxes(0, 1).astype(x.dtype)
        return x
