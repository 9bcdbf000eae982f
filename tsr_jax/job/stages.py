"""Setting up stage one and stage two from a config."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
from ml_collections import ConfigDict

from tsr_jax.corpora.clips import Corpus
from tsr_jax.data.batches import Batches
from tsr_jax.data.plan import Augmentation, BatchPlan
from tsr_jax.data.store import Store
from tsr_jax.inference.recognizer import Recognizer
from tsr_jax.job.evaluation import recognise
from tsr_jax.job.start import with_imagenet, with_trained
from tsr_jax.models.base_model import (
    BaseModel,
    Variables,
    base_model_shapes,
    feature_width,
    init_base_model,
    init_upsampler,
)
from tsr_jax.models.catalog import ANY_FACTOR, LEARNED, Method, TrainedUpsampler, create_base_model
from tsr_jax.models.folding import freeze
from tsr_jax.models.resnet import DEPTHS
from tsr_jax.models.upsamplers import Upsampler
from tsr_jax.runtime import compute_dtype
from tsr_jax.saved.model import SavedModel
from tsr_jax.scoring.metrics import word_errors
from tsr_jax.training.frozen import extracts_ahead, with_features
from tsr_jax.training.loop import Stage
from tsr_jax.training.mesh import create_mesh, host_share
from tsr_jax.training.state import create_optimiser, rate_shares
from tsr_jax.training.steps import Objective
from tsr_jax.video.motion import MOVE_SECONDS, move_levels


@dataclass(frozen=True)
class Stages:
    config: ConfigDict
    corpus: Corpus
    store: Store
    code: Mapping[str, Any]

    def one(self, model: SavedModel, start: SavedModel | None) -> Stage:
        """Trains the base model of `model`, which has no weights yet."""
        config = self.config
        base_model = self._base_model(model)

        def initialise() -> Variables:
            variables = init_base_model(base_model, model.preprocessing.size, jax.random.key(config.seed))
            if start:
                return with_trained(variables, model, start, self.code)
            if config.model.pretrained and model.architecture.extractor in DEPTHS:
                return with_imagenet(variables, model.architecture.extractor, config.model.pretrained_file)
            return variables

        shapes = base_model_shapes(base_model, model.preprocessing.size)
        return self._stage(model, Method("nearest", config.stage1.factor), config.stage1.epochs, initialise, shapes)

    def two(self, model: SavedModel, key: Method, epochs: int) -> Stage:
        """Trains an upsampler for the frozen base model of `model`."""
        # One for any factor is trained with room for the frames of factor 2.
        method = key._replace(factor=key.factor or 2)
        width = feature_width(self._base_model(model), model.preprocessing.size)
        initialise = functools.partial(init_upsampler, self._upsampler(method), width, jax.random.key(self.config.seed))
        return self._stage(model, method, epochs, initialise, jax.eval_shape(initialise))

    def move_levels(self) -> float:
        records = self.corpus.indices("train")
        gap = math.ceil(MOVE_SECONDS * self.store.preprocessing.fps)
        sample = records[:: len(records) // 32 + 1]
        return move_levels(self.store.pictures(record, range(0, self.store.lengths[record], gap)) for record in sample)

    def _upsampler(self, method: Method) -> Upsampler:
        return method.upsampler(self.config.stage2.block, self.config.stage2.initial_detail)

    def _dev_wer(self, model: SavedModel, method: Method, variables: Variables) -> float:
        """The dev WER of `model` with `variables` in the part that is being trained."""
        if method.name in LEARNED:
            model = replace(model, upsamplers={method.key: TrainedUpsampler(self.config.stage2.block, variables)})
        else:
            model = replace(model, variables=variables)
        if method.name in ANY_FACTOR:
            # The middle of its range, so that the weights do not depend on the factor that the job asks for.
            method = method._replace(factor=(method.factor + self.config.stage2.max_factor) // 2)
        recognizer = Recognizer(model, self.code, self.config.precision)
        return word_errors(recognise(recognizer, self.corpus, self.store, "dev", [method])[method].alignments)["wer"]

    def _base_model(self, model: SavedModel) -> BaseModel:
        return create_base_model(
            model.architecture,
            model.classes,
            self.code,
            dropout=self.config.model.dropout,
            dtype=compute_dtype(self.config.precision),
            remat=self.config.stage1.remat,
            frozen_stages=self.config.model.frozen_stages,
            frozen_statistics=self.config.model.frozen_statistics,
        )

    def _memory_advice(self, stage_one: bool) -> str:
        remedies = ["--config.stage1.remat=true, which changes no result"] * (
            stage_one and not self.config.stage1.remat
        )
        smaller = ["stage1.gradient_share", "stage1.batch_size"] if stage_one else ["stage2.batch_size"]
        remedies += [f"a lower --config.{name} than {self.config[name]}" for name in [*smaller, "data.size"]]
        return f"Try {'; '.join(remedies)}; a bound on clips with --config.augment.max_frames; or more devices"

    def _stage(
        self,
        model: SavedModel,
        method: Method,
        epochs: int,
        initialise: Callable[[], Variables],
        shapes: Variables,
    ) -> Stage:
        config = self.config
        corpus = self.corpus
        stage_one = method.name not in LEARNED
        factor = method.factor
        settings = config.stage1 if stage_one else config.stage2
        records = corpus.indices("train")
        plan = BatchPlan(
            self.store.lengths[records],
            seed=(config.seed, factor),
            batch_size=settings.batch_size,
            augmentation=Augmentation(**config.augment),
            margin=model.preprocessing.margin,
            shapes=settings.shapes,
            factor=factor,
            sampling=settings.get("sampling", "equal"),
            join=settings.get("join", 1),
            max_factor=settings.max_factor if method.name in ANY_FACTOR else 0,
            motion=[self.store.motion[record] for record in records] if method.name == "adaptive" else (),
            epoch_frames=settings.epoch_frames,
        )
        classes = model.class_by_gloss()
        labels = [[classes[gloss] for gloss in corpus.clips[record].glosses] for record in records]
        decay_steps = [epoch * plan.steps_per_epoch for epoch in settings.decay_epochs]
        base_model = self._base_model(model)
        mesh = create_mesh()
        frozen = None
        extract_ahead = None
        if not stage_one:
            frozen = freeze(base_model, model.variables, model.preprocessing.size)
            if extracts_ahead(mesh):
                frozen = jax.device_put(frozen)
                width = feature_width(base_model, model.preprocessing.size)
                extract_ahead = functools.partial(with_features, base_model, frozen, width)
        return Stage(
            name="Stage one" if stage_one else f"Stage two ({method.key})",
            objective=Objective(base_model, self._upsampler(method), config.loss.distillation, config.loss.per_label),
            optimiser=create_optimiser(
                settings.learning_rate,
                settings.weight_decay,
                decay_steps,
                settings.decay_factor,
                warmup_steps=settings.warmup_epochs * plan.steps_per_epoch,
                rate_shares=rate_shares(base_model, shapes["params"], settings.extractor_rate) if stage_one else None,
                kind=settings.optimiser,
                decay=settings.decay,
            ),
            initialise=initialise,
            shapes=shapes,
            frozen=frozen,
            extract_ahead=extract_ahead,
            batches=Batches(
                lambda clip, frames: self.store.augmented(records[clip.clip], frames, clip),
                model.preprocessing.size,
                labels,
                plan,
                settings.get("gradient_share", 1.0),
                settings.get("loss") == "l2",
                host_share(mesh),
                base_model.temporal.steps,
            ),
            mesh=mesh,
            clip_ids=[corpus.clips[record].id for record in records],
            epochs=epochs,
            save_every=settings.save_every,
            save_minutes=config.save_minutes,
            dev_wer=functools.partial(self._dev_wer, model, method) if corpus.indices("dev") else None,
            dev_label="synthetic dev WER" if corpus.synthetic else "dev WER",
            memory_advice=self._memory_advice(stage_one),
            seed=config.seed,
            workers=config.data.workers,
        )
