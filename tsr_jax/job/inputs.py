"""Everything that a job reads and checks before it touches its work directory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tsr_jax.corpora.history import History
from tsr_jax.errors import InputError, name_some
from tsr_jax.files import as_path
from tsr_jax.hosts import on_leader
from tsr_jax.job.continuing import as_started, recorded_splits
from tsr_jax.job.prepare import CheckedCorpus, check_corpus
from tsr_jax.job.start import check_fit, load_start
from tsr_jax.job.summary import summarise
from tsr_jax.job.workdir import Workdir, open_workdir
from tsr_jax.models.catalog import Architecture, create_base_model, temporal_class
from tsr_jax.models.isolation import check_isolation
from tsr_jax.progress import log
from tsr_jax.saved.folder import read_description
from tsr_jax.saved.model import SavedModel
from tsr_jax.settings.request import Request
from tsr_jax.user_code import load_code


@dataclass(frozen=True)
class Inputs:
    request: Request
    code: Mapping[str, Any]
    start: SavedModel | None  # the model in `init`
    checked: CheckedCorpus
    workdir: Workdir
    continued: Mapping[str, Any]  # the record of the run that this job continues, or empty

    def prepare(self) -> str:
        """Stores the frames, and gives a summary of the corpus."""
        store = self.checked.store(self.request.config.data)
        steps = temporal_class(self.request.config.model.base, self.code).steps
        summary = summarise(self.checked.corpus, store.lengths.tolist(), store.preprocessing.fps, steps)
        return f"{summary}\nStore: {store.folder}"

    def plan_model(self) -> SavedModel:
        """The model that the job trains. It has weights already only if its base model is frozen."""
        config = self.request.config
        if not self.checked.corpus.vocabulary():
            raise InputError(f"{config.data.source}: has no clip in the train split")
        history = self.start.history if self.start else History()
        self.checked.refuse_leaks(history, config.init)
        if self.start and not config.stage1.epochs:
            self._refuse_new_glosses(self.start)
            model = self.start
        else:
            model = self._model_to_train()
        base_model = create_base_model(model.architecture, model.classes, self.code)
        if not model.architecture.is_built_in:
            check_isolation(base_model, model.preprocessing.size, config.model.code)
        return replace(model, beam_width=config.beam_width, history=self.checked.added_to(history))

    def _refuse_new_glosses(self, frozen: SavedModel) -> None:
        if unknown := sorted(set(self.checked.corpus.vocabulary()) - set(frozen.vocabulary)):
            raise InputError(
                f"The model in {self.request.config.init} lacks training glosses: {name_some(unknown)}. "
                "Set stage1.epochs above 0 to fine-tune it on them"
            )

    def _model_to_train(self) -> SavedModel:
        config = self.request.config
        corpus = self.checked.corpus
        vocabulary = corpus.vocabulary()
        if self.start and config.model.keep_glosses:
            vocabulary = tuple(sorted({*vocabulary, *self.start.vocabulary}))
        model = SavedModel(
            self._architecture(),
            vocabulary,
            self.checked.preprocessing,
            variables={},
            join=min(config.stage1.join, config.stage1.batch_size, len(corpus.indices("train"))),
            sentence_frames=self.checked.longest_training_clip(),
        )
        if self.start:
            check_fit(model, self.start, self.code)
            _log_vocabulary(model.vocabulary, self.start.vocabulary, corpus.vocabulary())
        return model

    def _architecture(self) -> Architecture:
        if self.start:
            return self.start.architecture
        model = self.request.config.model
        is_long = False
        if self.continued:
            is_long = read_description(self.continued["model"]).architecture.long_even_convolutions
        return Architecture(model.base, model.extractor, model.width, is_long)


def _log_vocabulary(new: Sequence[str], old: Sequence[str], shown: Sequence[str]) -> None:
    kept = set(new) & set(old)
    line = f"Keeping {len(kept)} of the model's {len(old)} glosses, and adding {len(new) - len(kept)}."
    if unseen := sorted(kept - set(shown)):
        line += f" This corpus never shows {len(unseen)} of them, which training may weaken: {name_some(unseen)}"
    log.info(line)


def open_inputs(request: Request, path: Path) -> Inputs:
    code = load_code(request.config.model.code)
    workdir = on_leader(open_workdir, path)
    continued = workdir.record if on_leader(workdir.is_started) else {}
    start = None
    if request.config.init:
        start = load_start(as_path(request.config.init), code)
        request = _starting_from(start, request)
    request = as_started(request, continued)
    config = request.config
    # A frozen model must see frames as it did in training.
    fixed = start.preprocessing if start and not config.stage1.epochs else None
    history = start.history if start else History()
    checked = check_corpus(config.data, path, fixed, history, recorded_splits(continued, config.data))
    return Inputs(request, code, start, checked, workdir, continued)


def _starting_from(start: SavedModel, request: Request) -> Request:
    """The request with the model's recipe, and with its frame size and rate unless the user chose others."""
    frames = start.preprocessing
    binding = {f"model.{name}": getattr(start.architecture, name) for name in ("base", "extractor", "width")}
    defaults = {"data.size": frames.size, "data.margin": frames.margin, "data.fps": frames.fps}
    if request.config.stage1.epochs:
        defaults = {name: value for name, value in defaults.items() if name not in request.chosen}
    else:
        binding |= defaults | {"data.fit": frames.fit, "data.interpolation": frames.interpolation}
        defaults = {}
    for name in binding.keys() & request.overrides.keys():
        if request.config[name] != binding[name]:
            raise InputError(f"--config.{name} conflicts with the model in init, which has {binding[name]}")
    listing = ", ".join(f"{name}={value}" for name, value in (binding | defaults).items())
    log.info(f"Starting from {request.config.init}, which sets {listing}")
    return replace(request, config=request.changed(defaults | {"model.base": start.architecture.base}).config)
