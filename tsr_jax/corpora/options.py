"""What a user may tell a corpus reader, by a config's `data` settings or by a command's flags."""

from typing import NamedTuple

from tsr_jax.corpora.manifest import OUR_LAYOUT, Layout


class ReadOptions(NamedTuple):
    reader: str = "manifest"  # a key of `readers.READERS`
    folder_fps: float = 0.0  # the rate of a manifest's folders of frames; 0 takes it to be the model's
    layout: Layout = OUR_LAYOUT
    gloss_tiers: str = "glosses"  # ELAN's, as patterns separated by commas
    sentence_tier: str = ""
    pause: float = 0.0  # in seconds; where there is no sentence tier, a pause this long ends a sentence
