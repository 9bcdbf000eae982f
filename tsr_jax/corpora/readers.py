"""The registry of corpus readers. Every command that takes a corpus finds its reader here."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tsr_jax.corpora.clips import Corpus
from tsr_jax.corpora.elan.corpus import holds_only_elan, read_elan
from tsr_jax.corpora.manifest import is_manifest, read_manifest
from tsr_jax.corpora.options import ReadOptions
from tsr_jax.corpora.releases.csl import read_csl
from tsr_jax.corpora.releases.csl_daily import read_csl_daily
from tsr_jax.corpora.releases.phoenix import read_phoenix2014, read_phoenix2014_si5, read_phoenix2014t
from tsr_jax.errors import InputError


class Reader(NamedTuple):
    read: Callable[[Path, ReadOptions], Corpus]
    how_to_get: str  # what to tell a user who has named no corpus
    is_release: bool = False  # whether it reads an official release, whose layout is fixed


def _read_own(source: Path, options: ReadOptions) -> Corpus:
    """A manifest, or a folder that has ELAN files and no manifest."""
    if holds_only_elan(source):
        return _read_elan(source, options)
    return read_manifest(source, options.folder_fps, options.layout)


def _read_elan(source: Path, options: ReadOptions) -> Corpus:
    tiers = [tier.strip() for tier in options.gloss_tiers.split(",") if tier.strip()]
    return read_elan(source, tiers, options.sentence_tier, options.pause)


def _release(read: Callable[[Path], Corpus], download: str) -> Reader:
    how_to_get = f"{download}, unpack it, and pass --config.data.source=DIR"
    return Reader(lambda source, _: read(source), how_to_get, is_release=True)


_OWN = "List your videos in a CSV file with the columns video and glosses, and pass --config.data.source=FILE"
_RWTH = "Download {} from RWTH Aachen (https://www-i6.informatik.rwth-aachen.de/~koller/{}/)"
_USTC = "Request {} from USTC's Visual Sign Language Research Group (https://ustc-slr.github.io/datasets/{}/)"
READERS = {
    "manifest": Reader(_read_own, _OWN),
    "elan": Reader(_read_elan, "Put your ELAN files in a folder, and pass --config.data.source=DIR"),
    # The demo's, which draws its own corpus only if it is given none.
    "synthetic": Reader(_read_own, _OWN),
    "phoenix2014": _release(read_phoenix2014, _RWTH.format("PHOENIX-2014", "RWTH-PHOENIX")),
    "phoenix2014_si5": _release(read_phoenix2014_si5, _RWTH.format("PHOENIX-2014", "RWTH-PHOENIX")),
    "phoenix2014t": _release(read_phoenix2014t, _RWTH.format("PHOENIX-2014-T", "RWTH-PHOENIX-2014-T")),
    "csl": _release(read_csl, _USTC.format("CSL", "2015_csl")),
    "csl_daily": _release(read_csl_daily, _USTC.format("CSL-Daily", "2021_csl_daily")),
}


def read_corpus(source: Path, options: ReadOptions) -> Corpus:
    if options.reader not in READERS:
        raise InputError(f"There is no reader {options.reader!r}. Choose from {', '.join(READERS)}")
    return READERS[options.reader].read(source, options)


def is_corpus(path: Path, options: ReadOptions) -> bool:
    """Whether a command's input is a corpus, and not one video or one folder of frames."""
    return options.reader != ReadOptions().reader or is_manifest(path) or holds_only_elan(path)
