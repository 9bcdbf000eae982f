"""Setting up stage one and stage two from a config."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from ml_collections import ConfigDict

from tsr_jax.corpora.clips import Corpus
from tsr_jax.data.batches import Batches, Share
from tsr_jax.data.plan import Augmentation, BatchPlan, ClipPlan
from tsr_jax.data.store import Store
from tsr_jax.inference.recognizer import Recognizer
from tsr_jax.job.evaluation import recognise
from tsr_jax.job.start import with_imagenet, with_trained
from tsr_jax.methods import PLAINEST_METHOD, Method, WeightsKey
from tsr_jax.models.base_model import (
    BaseModel,
    Variables,
    base_model_shapes,
    feature_width,
    init_base_model,
    init_upsampler,
)
from tsr_jax.models.catalog import create_base_model, temporal_class
from tsr_jax.models.folding import freeze
from tsr_jax.models.resnet import DEPTHS
from tsr_jax.models.upsamplers import Upsampler
from tsr_jax.runtime import compute_dtype
from tsr_jax.saved.model import SavedModel, TrainedUpsampler
from tsr_jax.scoring.metrics import word_errors
from tsr_jax.training.frozen import extracts_ahead, with_features
from tsr_jax.training.loop import Stage
from tsr_jax.training.mesh import create_mesh, host_share
from tsr_jax.training.state import create_optimiser, rate_shares
from tsr_jax.training.steps import Objective
from tsr_jax.video.motion import MOVE_SECONDS, move_levels

LEAST_FACTOR = 2
MOVE_SAMPLE_CLIPS = 32


class _Part(NamedTuple):
    """The part of a model that one stage trains."""

    name: str
    settings: ConfigDict
    epochs: int
    initialise: Callable[[], Variables]
    shapes: Variables
    dev_wer: Callable[[Variables], float]
    memory_remedies: list[str]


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
        method = Method(PLAINEST_METHOD, config.stage1.factor)

        def initialise() -> Variables:
            variables = init_base_model(base_model, model.preprocessing.size, jax.random.key(config.seed))
            if start:
                return with_trained(variables, model, start, self.code)
            if config.model.pretrained and model.architecture.extractor in DEPTHS:
                return with_imagenet(variables, model.architecture.extractor, config.model.pretrained_file)
            return variables

        def dev_wer(variables: Variables) -> float:
            return self._dev_wer(replace(model, variables=variables), method)

        shapes = base_model_shapes(base_model, model.preprocessing.size)
        remedies = self._lowering("stage1.gradient_share", "stage1.batch_size", "data.size")
        if not config.stage1.remat:
            remedies.insert(0, "--config.stage1.remat=true, which changes no result")
        part = _Part("Stage one", config.stage1, config.stage1.epochs, initialise, shapes, dev_wer, remedies)
        shares = rate_shares(base_model, shapes["params"], config.stage1.extractor_rate)
        return self._stage(model, method, part, shares)

    def two(self, model: SavedModel, key: WeightsKey, epochs: int) -> Stage:
        """Trains an upsampler for the frozen base model of `model`."""
        settings = self.config.stage2
        base_model = self._base_model(model)
        width = feature_width(base_model, model.preprocessing.size)
        if key.factor is None:
            # Batches need room for the frames of the least factor. Dev is scored in the middle of the range, so that
            # the weights do not depend on the factor that the job asks for.
            method = Method(key.name, LEAST_FACTOR)
            on_dev = Method(key.name, (LEAST_FACTOR + settings.max_factor) // 2)
        else:
            method = Method(key.name, key.factor)
            on_dev = method

        def initialise() -> Variables:
            return init_upsampler(
                self._upsampler(method),
                width,
                jax.random.key(self.config.seed),
                method.thumbnail_side(model.preprocessing.size),
            )

        def dev_wer(variables: Variables) -> float:
            return self._dev_wer(replace(model, upsamplers={key: TrainedUpsampler(settings.block, variables)}), on_dev)

        remedies = self._lowering("stage2.batch_size", "data.size")
        part = _Part(f"Stage two ({key})", settings, epochs, initialise, jax.eval_shape(initialise), dev_wer, remedies)
        stage = self._stage(model, method, part)
        frozen = freeze(base_model, model.variables, model.preprocessing.size)
        if not extracts_ahead(stage.mesh):
            return replace(stage, frozen=frozen)
        frozen = jax.device_put(frozen)
        return replace(stage, frozen=frozen, extract_ahead=functools.partial(with_features, base_model, frozen, width))

    def move_levels(self) -> float:
        """The change that counts as a move, from a sample of the training clips."""
        clips = self.corpus.indices("train")
        sample = clips[:: len(clips) // MOVE_SAMPLE_CLIPS + 1]
        gap = math.ceil(MOVE_SECONDS * self.store.preprocessing.fps)
        return move_levels(self.store.pictures(clip, range(0, self.store.lengths[clip], gap)) for clip in sample)

    def _upsampler(self, method: Method) -> Upsampler:
        return method.upsampler(self.config.stage2.block, self.config.stage2.initial_detail)

    def _dev_wer(self, model: SavedModel, method: Method) -> float:
        recognizer = Recognizer(model, self.code, self.config.precision)
        recognition = recognise(recognizer, self.corpus, self.store, "dev", [method])[method]
        return word_errors(recognition.alignments)["wer"]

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

    def _lowering(self, *settings: str) -> list[str]:
        return [f"a lower --config.{name} than {self.config[name]}" for name in settings]

    def _stage(self, model: SavedModel, method: Method, part: _Part, shares: Variables | None = None) -> Stage:
        config = self.config
        mesh = create_mesh()
        base_model = self._base_model(model)
        batches = self._batches(model, method, part.settings, host_share(mesh))
        remedies = [*part.memory_remedies, "a bound on clips with --config.augment.max_frames", "or more devices"]
        return Stage(
            name=part.name,
            objective=Objective(
                base_model,
                self._upsampler(method),
                config.loss.distillation,
                config.loss.per_label,
                method.kind.feature_weight,
            ),
            optimiser=_optimiser(part.settings, batches.plan.steps_per_epoch, shares),
            initialise=part.initialise,
            shapes=part.shapes,
            batches=batches,
            mesh=mesh,
            clip_ids=[self.corpus.clips[index].id for index in self.corpus.indices("train")],
            epochs=part.epochs,
            save_every=part.settings.save_every,
            save_minutes=config.save_minutes,
            dev_wer=part.dev_wer if self.corpus.indices("dev") else None,
            dev_label="synthetic dev WER" if self.corpus.synthetic else "dev WER",
            memory_advice=f"Try {'; '.join(remedies)}",
            seed=config.seed,
            workers=config.data.workers,
        )

    def _batches(self, model: SavedModel, method: Method, settings: ConfigDict, share: Share) -> Batches:
        """`settings` are those of one stage, and the defaults here stand for those that only the other has."""
        indices = self.corpus.indices("train")
        classes = model.class_by_gloss()
        plan = BatchPlan(
            self.store.lengths[indices],
            seed=(self.config.seed, method.factor),
            batch_size=settings.batch_size,
            augmentation=Augmentation(**self.config.augment),
            margin=model.preprocessing.margin,
            shapes=settings.shapes,
            factor=method.factor,
            max_factor=settings.max_factor if method.kind.shares_weights else None,
            picker=method.kind.picker,
            sampling=settings.get("sampling", "equal"),
            motion=[self.store.motion[index] for index in indices],
            join=settings.get("join", 1),
            epoch_frames=settings.epoch_frames,
        )

        def read_thumbnails(clip: ClipPlan, frames: list[int]) -> Iterable[np.ndarray]:
            return self.store.thumbnails(indices[clip.clip], frames, clip)

        return Batches(
            read=lambda clip, frames: self.store.pictures(indices[clip.clip], frames, clip),
            side=model.preprocessing.size,
            labels=[[classes[gloss] for gloss in self.corpus.clips[index].glosses] for index in indices],
            plan=plan,
            gradient_share=settings.get("gradient_share", 1.0),
            with_dense=settings.get("loss") == "l2",
            share=share,
            steps=temporal_class(model.architecture.base, self.code).steps,
            read_thumbnails=read_thumbnails if method.kind.sees_thumbnails else None,
            with_targets=method.kind.feature_weight > 0,
        )


def _optimiser(settings: ConfigDict, steps_per_epoch: int, shares: Variables | None) -> optax.GradientTransformation:
    return create_optimiser(
        settings.learning_rate,
        settings.weight_decay,
        [epoch * steps_per_epoch for epoch in settings.decay_epochs],
        settings.decay_factor,
        warmup_steps=settings.warmup_epochs * steps_per_epoch,
        rate_shares=shares,
        kind=settings.optimiser,
        decay=settings.decay,
    )
