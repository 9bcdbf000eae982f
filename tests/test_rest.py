"""Telling movement from rest."""

import cv2
import numpy as np
import pytest

from tsr_jax.inference.rest import MoveFinder
from tsr_jax.video.motion import MOVE_LEVELS

FPS = 10
SIDE = 384


def scene(size, hand, sway=0):
    """A signer `size` of the picture wide, with a hand at this phase of a circle."""
    picture = np.full((SIDE, SIDE, 3), 90, np.uint8)
    unit = size * SIDE
    middle = np.array([SIDE / 2 + sway, SIDE / 2])
    cv2.circle(picture, np.rint(middle).astype(int).tolist(), round(0.4 * unit), (130, 120, 110), -1)
    place = middle + 0.2 * unit * np.array([np.cos(hand), np.sin(hand)])
    cv2.circle(picture, np.rint(place).astype(int).tolist(), round(0.05 * unit), (175, 150, 130), -1)
    return picture


def moved(pictures, side, noise=0.0):
    rng = np.random.default_rng(0)
    finder = MoveFinder(side, FPS, MOVE_LEVELS)
    for index, picture in enumerate(pictures):
        small = cv2.resize(picture, (side, side), interpolation=cv2.INTER_AREA)
        finder.see(index, np.clip(small + rng.normal(0, noise, small.shape), 0, 255).astype(np.uint8))
    return [after for _, after in finder.take_moves()]


@pytest.mark.parametrize("side", [64, 224])
@pytest.mark.parametrize("size", [1, 1 / 3, 1 / 6])
def test_a_signer_of_any_size_is_seen_to_sign_and_to_rest(size, side):
    hands = [*(0.8 * np.arange(20)), *[0.8 * 19] * 20]
    assert moved([scene(size, hand) for hand in hands], side, noise=1) == list(range(1, 20))


def test_a_small_signers_large_movements_do_not_hide_the_fine_ones():
    steps = [scene(1 / 3, 0, sway=20 * (frame % 2)) for frame in range(11)]
    signs = [scene(1 / 3, 0.19 * frame) for frame in range(1, 10)]
    assert moved(steps + signs, 224, noise=1) == list(range(1, 20))


def test_a_large_signer_who_sways_is_at_rest():
    assert moved([scene(1, 0, sway=2 * (frame % 2)) for frame in range(30)], 224, noise=2) == []


@pytest.mark.parametrize("noise", [0, 3, 8])
def test_a_still_picture_is_at_rest_under_its_own_noise(noise):
    assert moved([scene(1, 0)] * 50, 32, noise) == []


def test_signing_shows_through_noise():
    assert len(moved([scene(1, 0.8 * frame) for frame in range(21)], 64, noise=8)) == 20
