"""The demo corpus: a drawn figure whose glosses are movements.

Pairs of glosses pass through the same poses and differ only in direction or rhythm, so no single frame tells them
apart, and skipping frames loses something. It is not a sign language, and its scores say nothing about one.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from tsr_jax.corpora.clips import Corpus
from tsr_jax.corpora.manifest import read_manifest
from tsr_jax.files import write_atomically
from tsr_jax.progress import log
from tsr_jax.video.encoding import encode_video

CLIPS = {"train": 240, "dev": 40, "test": 80}
SIDE = 64
FPS = 25
SHOULDERS = np.array([[-9.0, -8.0], [9.0, -8.0]])
REST = np.array([[-11.0, 20.0], [11.0, 20.0]])
CENTRES = np.array([[-15.0, -2.0], [15.0, -2.0]])
REACH = 10.0
CYCLES = 2
FRAMES_PER_CYCLE = (10.0, 12.0)

# Where a hand is, within the unit square, at each phase of the cycle.
MOVEMENTS: dict[str, Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]] = {
    "CIRCLE": lambda phase: (np.cos(phase), np.sin(phase)),
    "UNWIND": lambda phase: (np.cos(phase), -np.sin(phase)),
    "WAVE": lambda phase: (np.sin(phase), 0 * phase),
    "BOUNCE": lambda phase: (0 * phase, np.sin(phase)),
    "LIFT": lambda phase: (0 * phase, 1 - phase / np.pi % 2),
    "DROP": lambda phase: (0 * phase, phase / np.pi % 2 - 1),
}
HANDS = ("RIGHT", "LEFT")


def draw_corpus(data_dir: Path) -> Corpus:
    """Draws the videos and their manifest into `data_dir`, unless they are there already."""
    manifest = data_dir / "synthetic" / "manifest.csv"
    if not manifest.exists():
        log.info(f"Drawing the synthetic corpus in {manifest.parent}")
        rng = np.random.RandomState(0)
        rows = ["video,glosses,split\n"]
        for split, count in CLIPS.items():
            for number in range(count):
                name = f"{split}-{number:03d}.mp4"
                glosses = _draw_sentence(manifest.parent / name, rng)
                rows.append(f"{name},{' '.join(glosses)},{split}\n")
        write_atomically(manifest, "".join(rows))
    return replace(read_manifest(manifest, FPS), synthetic=True)


def _draw_sentence(video: Path, rng: np.random.RandomState) -> list[str]:
    """Writes a video of two to four random signs, and gives their glosses."""
    signs = []
    for _ in range(rng.randint(2, 5)):
        hand = rng.randint(2)
        signs.append((hand, str(rng.choice(list(MOVEMENTS)))))
    frames = _draw(_perform(signs, rng), rng)
    write_atomically(video, encode_video(frames, FPS))
    return [f"{movement}-{HANDS[hand]}" for hand, movement in signs]


def _perform(signs: list[tuple[int, str]], rng: np.random.RandomState) -> np.ndarray:
    """The (time, hand, xy) track of a sentence."""
    parts = [np.repeat(REST[None], rng.randint(1, 4), axis=0)]
    for hand, movement in signs:
        frames = round(CYCLES * rng.uniform(*FRAMES_PER_CYCLE))
        phase = 2 * np.pi * (np.arange(frames) * CYCLES / frames + rng.uniform())
        sign = np.repeat(REST[None], frames, axis=0)
        sign[:, hand] = CENTRES[hand] + REACH * rng.uniform(0.85, 1.1) * np.stack(MOVEMENTS[movement](phase), axis=1)
        parts += [sign, np.repeat(REST[None], rng.randint(3, 6), axis=0)]
    return np.concatenate(parts)


def _draw(track: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """(time, hand, xy) to (time, SIDE, SIDE, 3), with a figure, place and background of its own."""
    origin = SIDE / 2 + rng.uniform(-2, 2, 2)
    background = rng.randint(10, 60, 3).tolist()
    shirt = rng.randint(60, 130, 3).tolist()
    skin = (np.array([245, 205, 170]) * rng.uniform(0.75, 1)).tolist()

    def at(point: np.ndarray | tuple[float, float]) -> list[int]:
        # OpenCV takes fixed-point coordinates, here in sixteenths of a pixel.
        return np.rint((origin + point) * 16).astype(int).tolist()

    body = np.full((SIDE, SIDE, 3), background, np.uint8)
    cv2.rectangle(body, at((-9, -10)), at((9, SIDE)), shirt, -1, cv2.LINE_AA, 4)
    cv2.circle(body, at((0, -19)), 7 * 16, skin, -1, cv2.LINE_AA, 4)
    frames = np.repeat(body[None], len(track), axis=0)
    for frame, hands in zip(frames, track, strict=True):
        for shoulder, hand in zip(SHOULDERS, hands, strict=True):
            cv2.line(frame, at(shoulder), at(hand), shirt, 3, cv2.LINE_AA, 4)
            cv2.circle(frame, at(hand), 4 * 16, skin, -1, cv2.LINE_AA, 4)
    return frames
