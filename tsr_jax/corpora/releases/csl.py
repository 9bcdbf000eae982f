"""CSL (USTC, 100 sentences), labelled and scored by character."""

import re
from pathlib import Path

from tsr_jax.corpora.clips import Clip, Corpus
from tsr_jax.corpora.releases.layout import find_release, wrong_layout
from tsr_jax.files import read_text
from tsr_jax.video.source import Source

LAYOUT = "  corpus.txt\n  color/000000/P01_s1_00_0_color.avi"
# There is no official split. The paper holds out ten signers, and these are the usual ten.
TEST_SIGNERS = range(41, 51)


def read_csl(source: Path) -> Corpus:
    root = find_release(source, "corpus.txt", "CSL", LAYOUT)
    if not (root / "color").is_dir():
        raise wrong_layout(root, "color/", "CSL", LAYOUT)
    clips = []
    faults = []
    # A stray U+FEFF ends some lines of the release.
    for number, line in enumerate(read_text(root / "corpus.txt").replace("\ufeff", "").split("\n"), start=1):
        if not line.strip():
            continue
        origin = f"{root / 'corpus.txt'}, row {number}"
        sentence, *words = line.split()
        videos = sorted((root / "color" / sentence).glob("[!.]*.[aA][vV][iI]"))
        if not words:
            faults.append(f"{origin}: no sentence follows the id")
        if not videos:
            faults.append(f"{origin}: {root / 'color' / sentence} holds no .avi files")
        for video in videos:
            signer = re.match(r"P(\d+)_", video.name)
            if not signer:
                faults.append(f"{video}: the name does not start with a signer, as in P01_s1_00_0_color.avi")
                continue
            split = "test" if int(signer[1]) in TEST_SIGNERS else "train"
            clip_id = f"{sentence}/{'_'.join(video.stem.split())}"
            clips.append(Clip(clip_id, split, tuple("".join(words)), Source(video), origin, f"P{signer[1]}"))
    return Corpus(clips, faults=faults, release=root)
