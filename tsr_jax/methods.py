"""The table of methods. A method is a way to keep one frame in n, and to rebuild the other frames' features."""

from typing import NamedTuple

from tsr_jax.models.guided import Guided
from tsr_jax.models.lean import Lean
from tsr_jax.models.tsrnet import TSRNet
from tsr_jax.models.upsamplers import Linear, Nearest, Upsampler
from tsr_jax.rounding import round_up
from tsr_jax.video.pickers import EvenPicker, MotionPicker, Picker
from tsr_jax.video.thumbnails import thumbnail_side


class MethodKind(NamedTuple):
    picker: type[Picker]  # which frames go through the extractor
    upsampler: type[Upsampler]  # how the features of the others are rebuilt
    is_learned: bool = False  # whether stage two trains the upsampler
    shares_weights: bool = False  # whether one set of weights serves every factor
    sees_thumbnails: bool = False  # whether the upsampler gets one of every frame
    # The weight, beside CTC, of the distance to the true features of a sample of the skipped frames.
    feature_weight: float = 0.0


# Tables and figures list the methods in this order.
METHODS = {
    "dense": MethodKind(EvenPicker, Nearest),
    "nearest": MethodKind(EvenPicker, Nearest),
    "linear": MethodKind(EvenPicker, Linear),
    "tsrnet": MethodKind(EvenPicker, TSRNet, is_learned=True),
    "lean": MethodKind(EvenPicker, Lean, is_learned=True, shares_weights=True),
    "adaptive": MethodKind(MotionPicker, Lean, is_learned=True, shares_weights=True),
    "guided": MethodKind(
        EvenPicker, Guided, is_learned=True, shares_weights=True, sees_thumbnails=True, feature_weight=10.0
    ),
}
PAPERS_METHOD = "tsrnet"
PLAINEST_METHOD = "nearest"


class WeightsKey(NamedTuple):
    """What a set of weights is kept under."""

    name: str
    factor: int | None  # None if the weights serve every factor

    def __str__(self) -> str:
        return self.name if self.factor is None else f"{self.name} at factor {self.factor}"

    @property
    def file_stem(self) -> str:
        return self.name if self.factor is None else f"{self.name}-x{self.factor}"

    def as_stored(self) -> tuple[str, int]:
        """Files say 0 for every factor."""
        return self.name, self.factor or 0

    @classmethod
    def from_stored(cls, name: str, factor: int) -> "WeightsKey":
        return cls(name, factor or None)


class Method(NamedTuple):
    """An entry of METHODS, at a factor."""

    name: str
    factor: int

    @property
    def kind(self) -> MethodKind:
        return METHODS[self.name]

    @property
    def key(self) -> WeightsKey:
        return WeightsKey(self.name, None if self.kind.shares_weights else self.factor)

    def dense_length(self, frames: int) -> int:
        """The steps that the temporal model gets for a clip. At one fixed factor, whole groups are rebuilt."""
        return frames if self.kind.shares_weights else round_up(frames, self.factor)

    def picker(self) -> Picker:
        return self.kind.picker(self.factor)

    def thumbnail_side(self, frame_side: int) -> int | None:
        return thumbnail_side(frame_side) if self.kind.sees_thumbnails else None

    def upsampler(self, block: str = "depthwise", initial_detail: float = 1.0) -> Upsampler:
        return self.kind.upsampler.from_settings(self.factor, block, initial_detail)


DENSE = Method("dense", 1)
BASE_MODEL = WeightsKey("base model", 1)


def methods_at(factor: int) -> list[Method]:
    """Every method that can run at this factor, once it is trained."""
    if factor == 1:
        return [DENSE]
    return [Method(name, factor) for name in METHODS if name != DENSE.name]


def learned_names() -> list[str]:
    return [name for name, kind in METHODS.items() if kind.is_learned]
