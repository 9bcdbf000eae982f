"""Everything that a job reads and checks before it touches its work directory."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from tsr_jax.errors import InputError, name_some
from tsr_jax.files import as_path
from tsr_jax.inference.folder import Model
from tsr_jax.job.continuing import as_started
from tsr_jax.job.prepare import CheckedCorpus, check_corpus
from tsr_jax.job.start import load_start
from tsr_jax.job.summary import summarise
from tsr_jax.job.workdir import Workdir
from tsr_jax.models.catalog import Architecture, create_backbone, temporal_class
from tsr_jax.models.isolation import check_isolation
from tsr_jax.progress import log
from tsr_jax.settings import Request, load_request
from tsr_jax.user_code import load_code


@dataclass(frozen=True)
class Inputs:
    request: Request
    code: Mapping[str, Any]
    start: Model | None  # the model in `init`
    checked: CheckedCorpus

    def prepare(self) -> str:
        """Stores the frames, and gives a summary of the corpus."""
        store = self.checked.store(self.request.config.data)
        steps = temporal_class(self.request.config.model.base, self.code).steps
        summary = summarise(self.checked.corpus, store.lengths.tolist(), store.preprocessing.fps, steps)
        return f"{summary}\nStore: {store.folder}"

    def plan_model(self) -> Model:
        """The model that the job trains. It has weights already only if its backbone is frozen."""
        config, start, vocabulary = self.request.config, self.start, self.checked.corpus.vocabulary()
        if not vocabulary:
            raise InputError(f"{config.data.source}: has no clip in the train split")
        if start:
            self.checked.refuse_leaks(start.trained_on, config.init)
        trained_on = self.checked.digests("train") | (start.trained_on if start else frozenset())

        if start and not config.stage1.epochs:
            if unknown := sorted(set(vocabulary) - set(start.vocabulary)):
                raise InputError(
                    f"The model in {config.init} lacks training glosses: {name_some(unknown)}. "
                    "Set stage1.epochs above 0 to fine-tune it on them"
                )
            model = start
        else:
            configured = Architecture(config.model.base, config.model.extractor, config.model.width)
            model = Model(start.architecture if start else configured, vocabulary, self.checked.preprocessing, {})
            model = replace(model, sentence_frames=self.checked.longest_training_clip())

        backbone = create_backbone(model.architecture, model.classes, self.code)
        if not model.architecture.is_built_in:
            check_isolation(backbone, model.preprocessing.size, config.model.code)
        return replace(model, beam_width=config.beam_width, trained_on=trained_on)


def open_inputs(request: Request, workdir: Path) -> Inputs:
    code = load_code(request.config.model.code)
    init = request.config.init
    record = Workdir(workdir).started_record()
    if not init:
        request = as_started(request, record)
        return Inputs(request, code, None, check_corpus(request.config.data, workdir))

    start = load_start(as_path(init), code)
    # A frozen model must see frames as it did in training.
    fixed = None if request.config.stage1.epochs else start.preprocessing
    inherited = {f"model.{name}": value for name, value in asdict(start.architecture).items()}
    inherited |= {
        f"data.{name}": value for name, value in (asdict(fixed) if fixed else {}).items() if name != "framing"
    }
    for name in inherited.keys() & request.overrides.keys():
        if request.config[name] != inherited[name]:
            raise InputError(f"--config.{name} conflicts with the model in init, which has {inherited[name]}")
    log.info(f"Starting from {init}, which sets " + ", ".join(f"{name}={value}" for name, value in inherited.items()))
    # Its base model brings its own loss and recipe.
    config = load_request(request.argument, {**request.overrides, "model.base": start.architecture.base}).config
    request = as_started(replace(request, config=config), record)
    return Inputs(request, code, start, check_corpus(request.config.data, workdir, fixed))
