"""Word error rates as sclite counts them. Nothing here imports JAX."""
