"""From the names in a config or a model folder to networks."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax.numpy as jnp

from tsr_jax.errors import InputError
from tsr_jax.models.base_model import BaseModel
from tsr_jax.models.cnn_bilstm import CnnBiLSTM
from tsr_jax.models.light import Light
from tsr_jax.models.mstnet import ATTENTION_HEADS, MSTNet, MSTNetCSL
from tsr_jax.models.resnet import DEPTHS, MAX_POOLED, ResNet, rematerialised
from tsr_jax.models.small import SmallExtractor
from tsr_jax.models.temporal import TemporalModel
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
MOST_SMALL_FEATURES = 512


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
    temporal = temporal_class(architecture.base, code)
    multiple = ATTENTION_HEADS if issubclass(temporal, MSTNet) else 2
    if architecture.base in BASES and architecture.width % multiple:
        raise InputError(f"model.width is {architecture.width}, but {architecture.base} needs a multiple of {multiple}")
    extractor = _create_extractor(architecture, code, remat, frozen_stages, frozen_statistics)
    return BaseModel(
        extractor, temporal(classes, architecture.width, dropout), dtype, architecture.long_even_convolutions
    )


def _create_extractor(
    architecture: Architecture, code: Mapping[str, Any], remat: bool, frozen_stages: int, frozen_statistics: bool
) -> nn.Module:
    name = architecture.extractor
    if name in DEPTHS:
        frozen_stages = min(frozen_stages, len(DEPTHS[name]))
        return ResNet(DEPTHS[name], remat, frozen_stages, frozen_statistics, max_pooled=name in MAX_POOLED)
    kind: Any
    if name == "small":
        kind = SmallExtractor
        options = {"features": min(architecture.width, MOST_SMALL_FEATURES)}
    else:
        kind = _from_code(code, name, nn.Module, EXTRACTORS)
        options = {}
    if remat:
        kind = rematerialised(kind)
    return kind(**options)
