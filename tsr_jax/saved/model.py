"""A trained model as data: its weights, and everything else that inference needs."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tsr_jax.corpora.history import History
from tsr_jax.errors import InputError
from tsr_jax.limits import MAX_FACTOR
from tsr_jax.methods import DENSE, METHODS, Method, WeightsKey, learned_names
from tsr_jax.models.base_model import Variables
from tsr_jax.models.catalog import Architecture
from tsr_jax.video.motion import MOVE_LEVELS
from tsr_jax.video.preprocess import Preprocessing


class TrainedUpsampler(NamedTuple):
    block: str
    variables: Variables


@dataclass(frozen=True)
class SavedModel:
    """What a model folder holds. `variables` are the base model's weights, and are empty until it is trained."""

    architecture: Architecture
    vocabulary: tuple[str, ...]  # gloss i is class i + 1
    preprocessing: Preprocessing
    variables: Variables
    upsamplers: dict[WeightsKey, TrainedUpsampler] = field(default_factory=dict)
    own: Method = DENSE  # what it predicts with unless told otherwise
    beam_width: int = 10
    history: History = field(default_factory=History)
    join: int = 1  # how many sentences it read end to end in training
    sentence_frames: int = 300  # the longest training clip; by default PHOENIX's
    move_levels: float = MOVE_LEVELS  # less change than this is rest

    @property
    def classes(self) -> int:
        return len(self.vocabulary) + 1

    def can_run(self, method: Method) -> bool:
        return not method.kind.is_learned or method.key in self.upsamplers

    @property
    def trained_factors(self) -> set[int]:
        """Those for which it has an upsampler of their own."""
        return {key.factor for key in self.upsamplers if key.factor is not None}

    def choose(self, factor: int | None = None, name: str | None = None) -> Method:
        """The method for this factor: that of this name, or else the model's own, or else any that it has learned."""
        if name is not None and name not in METHODS:
            raise InputError(f"There is no method {name!r}. Choose from {', '.join(METHODS)}")
        if factor is None:
            factor = self._default_factor(name)
        if not 1 <= factor <= MAX_FACTOR:
            raise InputError(f"The factor must be 1 to {MAX_FACTOR}")
        if factor == 1:
            return DENSE
        if name == DENSE.name:
            raise InputError(f"The method dense reads every frame, so it takes no factor of {factor}")
        own_first = sorted(learned_names(), key=lambda learned: learned != self.own.name)
        for candidate in [name] if name else own_first:
            if self.can_run(Method(candidate, factor)):
                return Method(candidate, factor)
        present = ["1 (dense)"] + [f"{key.factor or 'any'} ({key.name})" for key in sorted(self.upsamplers)]
        raise InputError(
            f"This model has no {name or 'upsampler'} for factor {factor}. Its factors are: {', '.join(present)}"
        )

    def _default_factor(self, name: str | None) -> int:
        if name == DENSE.name:
            return 1
        if name and self.own == DENSE:
            raise InputError(f"The method {name} needs a factor above 1, and this model's own is 1. Give one")
        return self.own.factor

    def class_by_gloss(self) -> dict[str, int]:
        return {gloss: index for index, gloss in enumerate(self.vocabulary, start=1)}
