"""From the names in a config or a model folder to networks."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp

from tsr_jax.errors import InputError
from tsr_jax.models.backbone import Backbone, Variables
from tsr_jax.models.cnn_bilstm import CnnBiLSTM
from tsr_jax.models.mstnet import ATTENTION_HEADS, MSTNet, MSTNetCSL
from tsr_jax.models.resnet import DEPTHS, ResNet, rematerialised
from tsr_jax.models.small import SmallExtractor
from tsr_jax.models.temporal import TemporalModel
from tsr_jax.models.upsamplers import Linear, Nearest
from tsr_jax.models.vac import SMKD, VAC, UnpaddedVAC

BASES: dict[str, type[TemporalModel]] = {
    "cnn_bilstm": CnnBiLSTM,
    "vac": VAC,
    "vac_zhu": UnpaddedVAC,
    "smkd": SMKD,
    "mstnet": MSTNet,
    "mstnet_csl": MSTNetCSL,
}
EXTRACTORS = (*DEPTHS, "small")
BASELINES = {"nearest": Nearest, "linear": Linear}


@dataclass(frozen=True)
class Architecture:
    base: str  # a key of BASES, or a class in the user's code
    extractor: str  # one of EXTRACTORS, or a class in the user's code
    width: int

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


def create_backbone(
    architecture: Architecture,
    classes: int,
    code: Mapping[str, Any],
    dropout: float = 0.0,
    dtype: Any = jnp.float32,
    remat: bool = False,
) -> Backbone:
    """`code` holds the names that the user's own file defines; `classes` counts the blank."""
    base, name, width = architecture.base, architecture.extractor, architecture.width
    temporal = temporal_class(base, code)
    multiple = ATTENTION_HEADS if issubclass(temporal, MSTNet) else 2
    if base in BASES and width % multiple:
        raise InputError(f"model.width is {width}, but {base} needs a multiple of {multiple}")
    extractor: nn.Module
    if name in DEPTHS:
        extractor = ResNet(DEPTHS[name], remat)
    else:
        kind = SmallExtractor if name == "small" else _from_code(code, name, nn.Module, EXTRACTORS)
        extractor = (rematerialised(kind) if remat else kind)(*[min(width, 512)] * (name == "small"))
    return Backbone(extractor, temporal(classes, width, dropout), dtype)
