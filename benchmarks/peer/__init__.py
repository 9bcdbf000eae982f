"""The networks in PyTorch, written from the papers' description, as the peer for timings and training checks.

Modules carry the releases' names, so that `tsr_jax` can import the weights.
"""
