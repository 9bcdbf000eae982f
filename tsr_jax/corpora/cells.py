"""Times and crops as people type them, in a manifest's cell or after a flag."""

import re

from tsr_jax.errors import InputError
from tsr_jax.video.source import Crop


def parse_time(text: str) -> float:
    """Seconds from `75.5`, `1:15.5` or `0:01:15.5`, with a decimal point or comma."""
    if not re.fullmatch(r"(\d{1,4}:){0,2}(\d{1,6}([.,]\d*)?|[.,]\d+)([eE][+-]?0?\d)?", text):
        raise InputError(f"{text!r} is not a time; give seconds, or hours:minutes:seconds")
    return sum(float(part) * 60**power for power, part in enumerate(reversed(text.replace(",", ".").split(":"))))


def parse_crop(text: str) -> Crop:
    numbers = re.split(r"[\s,;]+", text.strip())
    if len(numbers) != 4 or not all(re.fullmatch(r"\d{1,6}", number) for number in numbers):
        raise InputError(f"{text!r} is not a crop; give the pixels LEFT,TOP,WIDTH,HEIGHT")
    left, top, width, height = map(int, numbers)
    if not width or not height:
        raise InputError(f"the crop {text!r} is empty")
    return left, top, width, height
