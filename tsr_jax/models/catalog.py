"""From the names in a config or a model folder to networks."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp

from tsr_jax.errors import InputError
from tsr_jax.models.base_model import BaseModel, Variables
from tsr_jax.models.cnn_bilstm import CnnBiLSTM
from tsr_jax.models.lean import Lean
from tsr_jax.models.light import Light
from tsr_jax.models.mstnet import ATTENTION_HEADS, MSTNet, MSTNetCSL
from tsr_jax.models.resnet import DEPTHS, MAX_POOLED, ResNet, rematerialised
from tsr_jax.models.small import SmallExtractor
from tsr_jax.models.temporal import TemporalModel
from tsr_jax.models.tsrnet import TSRNet
from tsr_jax.models.upsamplers import Linear, Nearest, Upsampler
from tsr_jax.models.vac import SMKD, VAC, UnpaddedVAC

BASES: dict[str, type[TemporalModel]] = {
    "cnn_bilstm": CnnBiLSTM,
    "vac": VAC,
    "vac_zhu": UnpaddedVAC,
    "smkd": SMKD,
    "mstnet": MSTNet,
    "mstnet_csl": MSTNetCSL,
    "light": Light,
}
EXTRACTORS = (*DEPTHS, "small")
BASELINES = ("nearest", "linear")
ANY_FACTOR = ("lean", "adaptive")  # one set of weights serves every factor
LEARNED = ("tsrnet", *ANY_FACTOR)


class Method(NamedTuple):
    """A way to keep one frame in `factor`, and to rebuild the others' features."""

    name: str  # `dense`, or one of BASELINES or LEARNED
    factor: int

    def __str__(self) -> str:
        return f"{self.name} at factor {self.factor}" if self.factor else self.name

    @property
    def key(self) -> "Method":
        """What its weights are kept under."""
        return Method(self.name, 0) if self.name in ANY_FACTOR else self

    def dense_length(self, frames: int) -> int:
        """The steps that the temporal model gets for a clip. The paper's methods rebuild whole windows."""
        return frames if self.name in ANY_FACTOR else -(-frames // self.factor) * self.factor

    def upsampler(self, block: str = "depthwise", initial_detail: float = 1.0) -> Upsampler:
        if self.name == "tsrnet":
            return TSRNet(self.factor, block, initial_detail)
        return (Lean if self.name in ANY_FACTOR else Linear if self.name == "linear" else Nearest)(self.factor)


DENSE = Method("dense", 1)


@dataclass(frozen=True)
class Architecture:
    base: str  # a key of BASES, or a class in the user's code
    extractor: str  # one of EXTRACTORS, or a class in the user's code
    width: int
    # In format 1, a convolution of even size gave one more output along each axis. Only users' own networks have any.
    long_even_convolutions: bool = False

    @property
    def is_built_in(self) -> bool:
        return self.base in BASES and self.extractor in EXTRACTORS


class TrainedUpsampler(NamedTuple):
    block: str
    variables: Variables


def _from_code(code: Mapping[str, Any], name: str, kind: type, built_in: tuple[str, ...]) -> Any:
    found = code.get(name)
    if not (isinstance(found, type) and issubclass(found, kind)):
        raise InputError(
            f"The network {name!r} is not built in ({', '.join(built_in)}). If it is your own, name the file that "
            f"defines it as a subclass of {kind.__name__}: --config.model.code=FILE to train or evaluate, "
            "--code=FILE to predict, or code=FILE in Python"
        )
    return found


def temporal_class(base: str, code: Mapping[str, Any]) -> type[TemporalModel]:
    return BASES.get(base) or _from_code(code, base, TemporalModel, tuple(BASES))


def create_base_model(
    architecture: Architecture,
    classes: int,
    code: Mapping[str, Any],
    dropout: float = 0.0,
    dtype: Any = jnp.float32,
    remat: bool = False,
    frozen_stages: int = 0,
    frozen_statistics: bool = False,
) -> BaseModel:
    """`code` holds the names that the user's own file defines; `classes` counts the blank."""
    base = architecture.base
    name = architecture.extractor
    width = architecture.width
    temporal = temporal_class(base, code)
    multiple = ATTENTION_HEADS if issubclass(temporal, MSTNet) else 2
    if base in BASES and width % multiple:
        raise InputError(f"model.width is {width}, but {base} needs a multiple of {multiple}")
    extractor: nn.Module
    if name in DEPTHS:
        frozen_stages = min(frozen_stages, len(DEPTHS[name]))
        extractor = ResNet(DEPTHS[name], remat, frozen_stages, frozen_statistics, max_pooled=name in MAX_POOLED)
    else:
        kind = SmallExtractor if name == "small" else _from_code(code, name, nn.Module, EXTRACTORS)
        extractor = (rematerialised(kind) if remat else kind)(*[min(width, 512)] * (name == "small"))
    return BaseModel(extractor, temporal(classes, width, dropout), dtype, architecture.long_even_convolutions)
