"""What a method costs, part by part, with no corpus: parameters, multiply-adds and time."""

import functools
import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from tsr_jax.methods import DENSE, Method
from tsr_jax.models.base_model import Pack, Variables, base_model_shapes, feature_width, init_upsampler
from tsr_jax.models.catalog import create_base_model
from tsr_jax.models.upsamplers import Sparse
from tsr_jax.models.work import multiply_adds
from tsr_jax.rounding import divide_up
from tsr_jax.saved.model import SavedModel, TrainedUpsampler


class Cost(NamedTuple):
    parameters: dict[str, int]  # by part
    multiply_adds: dict[str, int]


def _shapes(model: SavedModel, code: Mapping[str, Any], method: Method, block: str) -> tuple[Variables, Variables]:
    base_model = create_base_model(model.architecture, model.classes, code)
    size = model.preprocessing.size
    width = feature_width(base_model, size)
    create = functools.partial(
        init_upsampler, method.upsampler(block), width, thumbnail_side=method.thumbnail_side(size)
    )
    return base_model_shapes(base_model, size), jax.eval_shape(create, jax.random.key(0))


def count_cost(model: SavedModel, code: Mapping[str, Any], method: Method, frames: int, block: str) -> Cost:
    """For one clip of this many frames. The model needs no weights."""
    base_model = create_base_model(model.architecture, model.classes, code)
    side = model.preprocessing.size
    width = feature_width(base_model, side)
    base, added = _shapes(model, code, method, block)
    kept = divide_up(frames, method.factor)

    pack = Pack(_array(kept, side, side, 3, dtype=np.uint8), _array(kept, dtype=bool))
    lengths = _array(1, dtype=np.int32)
    sparse = Sparse(_array(1, kept, width), _array(1, kept, dtype=np.int32), lengths, lengths)
    if small := method.thumbnail_side(side):
        sparse = sparse._replace(thumbnails=_array(1, kept * method.factor, small, small, 3, dtype=np.uint8))
    rebuilt = _array(1, method.dense_length(frames), width)
    work = {
        "extractor": _count_work(base_model, base, [pack], method="extract"),
        "upsampler": _count_work(method.upsampler(block), added, sparse),
        "temporal": _count_work(base_model, base, rebuilt, lengths, method="read"),
    }
    temporal_size = _size(base["params"].get("temporal"))
    parameters = {
        "extractor": _size(base["params"]) - temporal_size,
        "upsampler": _size(added.get("params")),
        "temporal": temporal_size,
    }
    return Cost(parameters, work)


def _array(*shape: int, dtype: type = np.float32) -> Any:
    return jax.ShapeDtypeStruct(shape, dtype)


def _count_work(module: Any, *inputs: Any, **options: Any) -> int:
    apply = functools.partial(module.apply, train=False, **options)
    return multiply_adds(jax.make_jaxpr(apply)(*inputs).jaxpr)


def _size(tree: Any) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def matching_side(model: SavedModel, code: Mapping[str, Any], factor: int) -> int:
    """The side of frames, at least 8, on all of which the extractor works about as much as on one in `factor`."""

    def work(side: int) -> int:
        resized = replace(model, preprocessing=replace(model.preprocessing, size=side))
        return count_cost(resized, code, DENSE, 32, "depthwise").multiply_adds["extractor"]

    # Strides round each map up, so work falls more slowly than the area.
    allowed = 1.1 * work(model.preprocessing.size) / factor
    sides = range(round(model.preprocessing.size / math.sqrt(factor)), 8, -1)
    return next((side for side in sides if work(side) <= allowed), 8)


def with_stand_in_weights(
    model: SavedModel, code: Mapping[str, Any], methods: Sequence[Method], block: str
) -> SavedModel:
    """Fills in whatever weights the methods lack, with small constants: time does not depend on their values."""

    def filled(shapes: Variables) -> Variables:
        return jax.tree.map(
            lambda leaf: np.full(leaf.shape, 1 if leaf.ndim == 1 else 1 / leaf.size, leaf.dtype), shapes
        )

    upsamplers = {
        method.key: TrainedUpsampler(block, filled(_shapes(model, code, method, block)[1]))
        for method in methods
        if not model.can_run(method)
    }
    variables = model.variables or filled(_shapes(model, code, methods[0], block)[0])
    return replace(model, variables=variables, upsamplers=model.upsamplers | upsamplers)


def median_seconds(run: Callable[[], object]) -> float:
    """After a warm-up, over up to nine runs or about a second."""
    jax.block_until_ready(run())
    times: list[float] = []
    while len(times) < 9 and sum(times) < 1:
        started = time.perf_counter()
        jax.block_until_ready(run())
        times.append(time.perf_counter() - started)
    return statistics.median(times)
