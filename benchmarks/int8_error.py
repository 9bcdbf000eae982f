"""What int8 does to the features of ImageNet ResNets, calibrated on half of some videos and measured on the rest.

python -m benchmarks.int8_error VIDEO...
"""

import sys
from pathlib import Path

import jax

from tsr_jax.data.clips import Source
from tsr_jax.data.preprocess import Preprocessing
from tsr_jax.inference.folder import Model
from tsr_jax.inference.quantize import compare, quantize_model
from tsr_jax.inference.recognizer import Recognizer
from tsr_jax.job.start import with_imagenet
from tsr_jax.models.backbone import init_backbone
from tsr_jax.models.catalog import Architecture, Method, create_backbone
from tsr_jax.models.resnet import DEPTHS

if __name__ == "__main__":
    sources, preprocessing = [Source(Path(name)) for name in sys.argv[1:]], Preprocessing(224, 32, "pad", "area", 25)
    for name in DEPTHS:
        architecture = Architecture("cnn_bilstm", name, 16)
        fresh = jax.device_get(init_backbone(create_backbone(architecture, 2, {}), 32, jax.random.key(0)))
        model = Model(architecture, ("A",), preprocessing, with_imagenet(fresh, name, ""), own=Method("nearest", 3))
        original = Recognizer(model, {})
        report = compare(original, Recognizer(quantize_model(original, sources[::2]), {}), sources[1::2])
        print(f"{name}: feature cosine {report.mean_cosine:.4f} on average, and {report.lowest_cosine:.4f} at least")
