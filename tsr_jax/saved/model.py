"""A trained model as data: its weights, and everything else that inference needs."""

from dataclasses import dataclass, field

from tsr_jax.corpora.history import History
from tsr_jax.errors import InputError
from tsr_jax.models.base_model import Variables
from tsr_jax.models.catalog import BASELINES, DENSE, LEARNED, Architecture, Method, TrainedUpsampler
from tsr_jax.saved.folder import MAX_FACTOR
from tsr_jax.video.motion import MOVE_LEVELS
from tsr_jax.video.preprocess import Preprocessing


@dataclass(frozen=True)
class SavedModel:
    architecture: Architecture
    vocabulary: tuple[str, ...]  # gloss i is class i + 1
    preprocessing: Preprocessing
    variables: Variables
    upsamplers: dict[Method, TrainedUpsampler] = field(default_factory=dict)  # by `Method.key`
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
        return method.name not in LEARNED or method.key in self.upsamplers

    def choose(self, factor: int | None = None, name: str | None = None) -> Method:
        """The method for this factor: that of this name, or else the model's own, or else any that it has learned."""
        known = (DENSE.name, *BASELINES, *LEARNED)
        if name is not None and name not in known:
            raise InputError(f"There is no method {name!r}. Choose from {', '.join(known)}")
        if factor is None and name and name != DENSE.name and self.own == DENSE:
            raise InputError(f"The method {name} needs a factor above 1, and this model's own is 1. Give one")
        if factor is None:
            factor = 1 if name == DENSE.name else self.own.factor
        if not 1 <= factor <= MAX_FACTOR:
            raise InputError(f"The factor must be 1 to {MAX_FACTOR}")
        if factor == 1:
            return DENSE
        if name == DENSE.name:
            raise InputError(f"The method dense reads every frame, so it takes no factor of {factor}")
        names = [name] if name else sorted(LEARNED, key=lambda learned: learned != self.own.name)
        for method in filter(self.can_run, (Method(each, factor) for each in names)):
            return method
        present = ", ".join(["1 (dense)", *(f"{n or 'any'} ({each})" for each, n in sorted(self.upsamplers))])
        raise InputError(f"This model has no {name or 'upsampler'} for factor {factor}. Its factors are: {present}")

    def class_by_gloss(self) -> dict[str, int]:
        return {gloss: index for index, gloss in enumerate(self.vocabulary, start=1)}
