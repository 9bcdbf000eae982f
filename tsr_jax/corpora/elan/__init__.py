"""A corpus kept as ELAN files."""
