"""What int8 does to the features of ImageNet ResNets, calibrated on half of some videos and measured on the rest.

python -m benchmarks.int8_error VIDEO...
"""

import sys
from pathlib import Path

import jax

from tsr_jax.inference.quantize import compare, quantize_model
from tsr_jax.inference.recognizer import Recognizer
from tsr_jax.job.start import with_imagenet
from tsr_jax.methods import Method
from tsr_jax.models.base_model import init_base_model
from tsr_jax.models.catalog import Architecture, create_base_model
from tsr_jax.models.resnet import DEPTHS
from tsr_jax.saved.model import SavedModel
from tsr_jax.video.preprocess import Preprocessing
from tsr_jax.video.source import Source

if __name__ == "__main__":
    sources = [Source(Path(name)) for name in sys.argv[1:]]
    preprocessing = Preprocessing(224, 32, "pad", "area", 25)
    for name in DEPTHS:
        architecture = Architecture("cnn_bilstm", name, 16)
        fresh = jax.device_get(init_base_model(create_base_model(architecture, 2, {}), 32, jax.random.key(0)))
        model = SavedModel(
            architecture, ("A",), preprocessing, with_imagenet(fresh, name, ""), own=Method("nearest", 3)
        )
        original = Recognizer(model, {})
        report = compare(original, Recognizer(quantize_model(original, sources[::2]), {}), sources[1::2])
        print(f"{name}: feature cosine {report.mean_cosine:.4f} on average, and {report.lowest_cosine:.4f} at least")
