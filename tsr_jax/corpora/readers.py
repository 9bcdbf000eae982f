"""The corpus readers by name."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tsr_jax.corpora.clips import Corpus
from tsr_jax.corpora.manifest import Layout, read_manifest
from tsr_jax.corpora.releases.csl import read_csl
from tsr_jax.corpora.releases.csl_daily import read_csl_daily
from tsr_jax.corpora.releases.phoenix import read_phoenix2014, read_phoenix2014_si5, read_phoenix2014t
from tsr_jax.corpora.synthetic import draw_corpus
from tsr_jax.errors import InputError


class Release(NamedTuple):
    read: Callable[[Path], Corpus]
    how_to_get: str


_RWTH = "Download {} from RWTH Aachen (https://www-i6.informatik.rwth-aachen.de/~koller/{}/)"
_USTC = "Request {} from USTC's Visual Sign Language Research Group (https://ustc-slr.github.io/datasets/{}/)"
RELEASES = {
    "phoenix2014": Release(read_phoenix2014, _RWTH.format("PHOENIX-2014", "RWTH-PHOENIX")),
    "phoenix2014_si5": Release(read_phoenix2014_si5, _RWTH.format("PHOENIX-2014", "RWTH-PHOENIX")),
    "phoenix2014t": Release(read_phoenix2014t, _RWTH.format("PHOENIX-2014-T", "RWTH-PHOENIX-2014-T")),
    "csl": Release(read_csl, _USTC.format("CSL", "2015_csl")),
    "csl_daily": Release(read_csl_daily, _USTC.format("CSL-Daily", "2021_csl_daily")),
}


def read_corpus(reader: str, source: str, data_dir: Path, folder_fps: float, layout: Layout) -> Corpus:
    """`reader` is a key of RELEASES, `manifest`, or `synthetic`, which draws a corpus when there is no `source`."""
    if source and reader in RELEASES:
        return RELEASES[reader].read(Path(source))
    if source:
        return read_manifest(Path(source), folder_fps, layout)
    if reader == "synthetic":
        return draw_corpus(data_dir)
    advice = "List your videos in a CSV file with the columns video and glosses, and pass --config.data.source=FILE"
    if reader in RELEASES:
        advice = f"{RELEASES[reader].how_to_get}, unpack it, and pass --config.data.source=DIR"
    raise InputError(f"This config needs a corpus. {advice}.\nTo try tsr_jax without one, run: tsr --config=demo")
