"""Glosses and times as any output file can hold them."""

import re

from tsr_jax.inference.transcript import Gloss

# Control characters, and the others that XML or UTF-8 cannot hold.
_UNWRITABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def writable(text: str) -> str:
    return _UNWRITABLE.sub("\N{REPLACEMENT CHARACTER}", text)


def label_of(gloss: Gloss) -> str:
    return writable(" ".join(gloss.gloss.split()))


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)
