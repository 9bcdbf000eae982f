"""Rounding whole numbers up, alike for Python's integers and for NumPy's and JAX's arrays."""

from typing import Any


def divide_up(number: Any, divisor: Any) -> Any:
    return (number + divisor - 1) // divisor


def round_up(number: Any, multiple: int) -> Any:
    return divide_up(number, multiple) * multiple
