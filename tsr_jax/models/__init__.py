"""Pure Flax modules: no I/O and no config objects."""
