"""Fingerprints, which name stores and tell whether two things are the same."""

import hashlib


def digest_of(value: object) -> str:
    """A short fingerprint of the value's `repr`."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:20]
