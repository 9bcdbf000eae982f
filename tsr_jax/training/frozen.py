"""Running stage two's frozen extractor ahead of the step.

On a CPU, the path that inference takes skips the batch's filler and gives each core frames of its own, which a single
compiled step cannot do.
"""

import jax
import numpy as np
from jax.sharding import Mesh

from tsr_jax.data.batches import Batch
from tsr_jax.inference.extraction import Extraction
from tsr_jax.models.base_model import BaseModel, Variables


def extracts_ahead(mesh: Mesh) -> bool:
    return jax.default_backend() == "cpu" and mesh.size == 1


def with_features(base_model: BaseModel, frozen: Variables, width: int, batch: Batch) -> Batch:
    """The batch with (frames, width) features in the place of its frames."""
    (pack,) = batch.packs
    real_frames = np.asarray(pack.frames)[: np.sum(pack.mask)]
    real_features = Extraction(base_model, frozen).extract(real_frames)
    features = np.zeros((len(np.asarray(pack.mask)), width), base_model.dtype)
    features[: len(real_frames)] = real_features.reshape(-1, width)
    return batch._replace(packs=(), features=features)
