"""From a picture of any size to the square that a model sees. Training and prediction share this."""

from dataclasses import dataclass, fields, replace

import cv2
import numpy as np

from tsr_jax.video.framing import Framing
from tsr_jax.video.thumbnails import thumbnail_side

INTERPOLATIONS = {"area": cv2.INTER_AREA, "bilinear": cv2.INTER_LINEAR, "lanczos": cv2.INTER_LANCZOS4}


@dataclass(frozen=True)
class Preprocessing:
    size: int  # the side of the model's input
    margin: int  # how much larger the stored square is; training crops it at random
    fit: str  # `pad` keeps the whole picture inside the centre crop; `squash` stretches it over the stored square
    interpolation: str
    fps: float
    # A field that is added from here on needs a default that does what was done without it.
    framing: Framing | None = None

    def __repr__(self) -> str:
        """Stores are named by this. It leaves out fields at their defaults, so that a new field renames no store."""
        given = [field.name for field in fields(self) if getattr(self, field.name) != field.default]
        return "Preprocessing(" + ", ".join(f"{name}={getattr(self, name)!r}" for name in given) + ")"

    def square(self, picture: np.ndarray, pixel_aspect: float = 1.0) -> np.ndarray:
        """(H, W, 3) uint8 to (size + margin, size + margin, 3)."""
        side = self.size + self.margin
        interpolation = INTERPOLATIONS[self.interpolation]
        if self.fit == "squash":
            return cv2.resize(picture, (side, side), interpolation=interpolation)
        extent = np.array([picture.shape[1] * pixel_aspect, picture.shape[0]])
        width, height = np.maximum(np.rint(extent * self.size / extent.max()), 1).astype(int).tolist()
        left = self.margin // 2 + (self.size - width) // 2
        top = self.margin // 2 + (self.size - height) // 2
        resized = cv2.resize(picture, (width, height), interpolation=interpolation)
        square = np.zeros((side, side, 3), np.uint8)
        square[top : top + height, left : left + width] = resized
        return square

    def crop(self, square: np.ndarray) -> np.ndarray:
        """The (size, size, 3) centre of a stored square."""
        centre = slice(self.margin // 2, self.margin // 2 + self.size)
        return square[centre, centre]

    def for_thumbnails(self) -> "Preprocessing":
        """The same framing at twice a thumbnail's side, where rounding a border to whole pixels hardly shows in one."""
        size = min(2 * thumbnail_side(self.size), self.size)
        return replace(self, size=size, margin=round(self.margin * size / self.size), interpolation="area")
