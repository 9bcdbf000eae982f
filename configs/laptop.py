"""Your own videos, on a CPU.

    tsr --config=laptop --config.data.source=manifest.csv

It fine-tunes the third stage of an ImageNet ResNet-18 on small frames at a low rate. A small corpus is repeated within
each epoch, so that it gets enough steps. docs/results.md has the scores and times.
"""

from ml_collections import ConfigDict

from tsr_jax.defaults import CAMERA_AUGMENTATION, default_config


def get_config(base: str = "light") -> ConfigDict:
    config = default_config(base)
    config.factor = 2
    config.data.update(size=80, margin=0, max_fps=15.0)
    config.augment.update(CAMERA_AUGMENTATION, stretch=0.4)
    config.model.update(extractor="resnet18_cut", width=128, frozen_stages=2)
    config.loss.update(distillation=0.0, per_label=False)
    config.stage1.update(optimiser="adamw", learning_rate=3e-3, weight_decay=0.05, extractor_rate=0.17)
    config.stage1.update(epochs=20, warmup_epochs=2, decay="cosine", decay_epochs=(20,), decay_factor=0.01)
    config.stage1.update(join=4, gradient_share=1.0, remat=False)
    # Scored often, a small dev split picks a lucky early epoch, which does worse on other signers than the last.
    config.stage1.save_every = 20
    config.stage2.update(epochs=10, decay_epochs=(7,), learning_rate=1e-3, initial_detail=0.0, save_every=2)
    for stage in (config.stage1, config.stage2):
        stage.update(epoch_frames=7000, batch_size=4, shapes=3)
    return config
