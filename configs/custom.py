"""Your own videos, listed in a manifest: a few hundred to a few thousand clips, on a GPU.

    tsr --config=custom --config.data.source=manifest.csv

Frames are padded rather than squashed, nothing is cut at test time, and clips are never mirrored, which would swap
left and right. Splits that the manifest lacks are held out. On a CPU, use laptop.py.
"""

from ml_collections import ConfigDict

from tsr_jax.defaults import CAMERA_AUGMENTATION, default_config


def get_config(base: str = "smkd") -> ConfigDict:
    config = default_config(base)
    config.augment.update(CAMERA_AUGMENTATION)
    # A small corpus gives few steps an epoch, and CTC needs some thousands before it leaves the blank.
    config.stage1.update(epochs=80, decay_epochs=(50, 70), save_every=2, shapes=6)
    config.stage2.update(save_every=2, shapes=6, initial_detail=0.0)
    return config
