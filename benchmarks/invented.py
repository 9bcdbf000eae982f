"""Official release layouts, filled with invented frames."""

import os
from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np

from tsr_jax.corpora.releases.phoenix import FRAMES, Phoenix


def pictures(count: int, height: int, width: int, seed: int = 0) -> np.ndarray:
    """(count, height, width, 3) smooth noise, which compresses about as a camera's frames do."""
    coarse = np.random.default_rng(seed).integers(256, size=(count, height // 12, width // 12, 3), dtype=np.uint8)
    return np.array([cv2.resize(frame, (width, height), interpolation=cv2.INTER_CUBIC) for frame in coarse])


def write_phoenix(
    folder: Path, release: Phoenix, tables: Mapping[str, str], lengths: Mapping[tuple[str, str], int]
) -> Path:
    """A release with these annotation tables, by split, and clips of these lengths, by split and id.

    Frame n of every clip is a hard link to one image, so a release of any size is quick to make.
    """
    root = folder / release.folder
    (root / "annotations/manual").mkdir(parents=True)
    for split, text in tables.items():
        (root / "annotations/manual" / release.annotations.format(split)).write_text(text, encoding="utf-8")
    for number, picture in enumerate(pictures(max(lengths.values()), 260, 210)):
        cv2.imwrite(f"{folder}/{number}.png", picture)
    for (split, clip), length in lengths.items():
        frames = root / FRAMES / split / release.clip_folder.format(clip)
        frames.mkdir(parents=True)
        for n in range(length):
            name = f"images{n + 1:04}.png" if release.first_frame else f"{clip}.avi_pid0_fn{n:06}-0.png"
            os.link(f"{folder}/{n}.png", f"{frames}/{name}")
    return root


def write_small_phoenix(folder: Path, release: Phoenix, clips: Mapping[str, int], length: int) -> Path:
    """A release with this many clips in each split, all of one length and one sentence."""
    lengths = {(split, f"{split}{n}"): length for split, count in clips.items() for n in range(count)}
    tables = dict.fromkeys(clips, "|".join(release.columns) + "\n")
    for split, clip in lengths:
        tables[split] += f"{clip}|Signer01|loc-NORD REGEN\n"
    return write_phoenix(folder, release, tables, lengths)
