"""A clip stored as a folder of numbered images."""

import itertools
import os
import re
from pathlib import Path

import cv2
import numpy as np

from tsr_jax.errors import InputError, name_some
from tsr_jax.video.source import Source

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")


def list_frames(source: Source) -> list[str]:
    """The paths of the folder's images in natural order (2 before 10), checked for missing ones."""
    names = [file.name for file in os.scandir(source.path) if file.name.lower().endswith(IMAGE_SUFFIXES)]
    names = [name for name in names if not name.startswith(".")]
    if not names:
        raise InputError(f"{source.path}: the folder holds no images")
    names.sort(key=_natural_order)
    # A place in the names where the number varies. With several, we cannot tell which counts the frames.
    numbers_by_place = zip(*(re.findall(r"\d+", name) for name in names), strict=False)
    counters = [numbers for numbers in numbers_by_place if len(set(numbers)) > 1]
    if len(counters) == 1:
        _check_numbering(source, [int(number) for number in counters[0]])
    if source.frame_count not in (None, len(names)):
        raise InputError(f"{source.path}: holds {len(names)} frames, but the annotations give {source.frame_count}")
    return [f"{source.path}/{name}" for name in names]


def _natural_order(name: str) -> list[str | int]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())]


def _check_numbering(source: Source, numbers: list[int]) -> None:
    # Users' own frames may count in twos, or in milliseconds.
    step = int(np.diff(numbers).min())
    if step == 0:
        raise InputError(f"{source.path}: two images have the number {numbers[int(np.diff(numbers).argmin())]}")
    if source.first_frame is not None:
        step = 1
        numbers = [source.first_frame - 1, *numbers]
    missing = [
        str(before + step) if after - before <= 2 * step else f"{before + step} to {after - step}"
        for before, after in itertools.pairwise(numbers)
        if after - before > 1.5 * step
    ]
    if missing:
        raise InputError(f"{source.path}: frames are missing from the numbering: {name_some(missing)}")


def read_image(path: str) -> np.ndarray:
    """(H, W, 3) uint8 RGB."""
    # `imread` fills the rest of a truncated JPEG with grey; `imdecode` refuses it.
    encoded = np.frombuffer(Path(path).read_bytes(), np.uint8)
    image = cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB) if len(encoded) else None
    if image is None:
        raise InputError(f"{path}: the image is truncated or damaged")
    return image
