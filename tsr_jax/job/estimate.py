"""Telling someone who trains a whole ResNet on a CPU what they are in for, before any long work."""

import timeit

import jax
import numpy as np

from tsr_jax.job.inputs import Inputs
from tsr_jax.models.base_model import base_model_shapes
from tsr_jax.models.catalog import create_base_model
from tsr_jax.models.resnet import DEPTHS
from tsr_jax.models.work import multiply_adds
from tsr_jax.progress import log
from tsr_jax.saved.model import SavedModel

SAMPLE_FRAMES = 32


def log_cpu_estimate(inputs: Inputs, model: SavedModel, epochs_done: int) -> None:
    """The estimate is counted work over the speed of a matrix product, at which a ResNet's step runs on a CPU."""
    config = inputs.request.config
    stage = config.stage1
    trains_whole_resnet = model.architecture.extractor in DEPTHS and not config.model.frozen_stages
    if jax.default_backend() != "cpu" or not trains_whole_resnet or epochs_done >= stage.epochs:
        return
    checked = inputs.checked
    seconds_of_video = sum(checked.footage[index].seconds for index in checked.corpus.indices("train"))
    epoch_frames = max(seconds_of_video * model.preprocessing.fps, stage.epoch_frames)
    frames = (stage.epochs - epochs_done) * epoch_frames / stage.factor
    # The backward pass costs two forward passes, and rematerialisation a third.
    passes = 1 + stage.gradient_share * (3 if stage.remat else 2)
    seconds = frames * passes * _work_a_frame(inputs, model) / _product_speed()
    log.info(
        f"There is no accelerator, and stage one will take roughly {_in_words(seconds)} on this CPU. "
        "--config=laptop is made for CPUs, and trains on a few hundred clips within an hour."
    )


def _work_a_frame(inputs: Inputs, model: SavedModel) -> float:
    side = model.preprocessing.size
    base_model = create_base_model(model.architecture, model.classes, inputs.code)
    clip = jax.ShapeDtypeStruct((SAMPLE_FRAMES, side, side, 3), np.uint8)
    return (
        multiply_adds(jax.make_jaxpr(base_model.apply)(base_model_shapes(base_model, side), clip).jaxpr) / SAMPLE_FRAMES
    )


def _product_speed() -> float:
    """In multiply-adds a second."""
    matrix = jax.device_put(np.ones((1024, 1024), np.float32))
    times = timeit.repeat(lambda: (matrix @ matrix).block_until_ready(), number=1, repeat=6)
    return len(matrix) ** 3 / min(times)


def _in_words(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return "a minute"
