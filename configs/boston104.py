"""RWTH-BOSTON-104, as stick-figure videos drawn from its hand tracks, in minutes on a CPU.

    tsr --config=boston104 --config.data.source=DIR/manifest.csv

The settings were chosen on a quarter of train. The corpus has no dev split, so the last epoch is kept.
docs/results.md has the scores, and what they can and cannot show.
"""

from ml_collections import ConfigDict

from tsr_jax.defaults import default_config


def get_config(base: str = "vac") -> ConfigDict:
    config = default_config(base)
    config.factor = 4
    config.data.update(size=48, margin=2, dev_share=0.0)
    config.augment.stretch = 0.35
    config.model.update(extractor="small", width=128, dropout=0.5)
    # At its published weight, SeqKD keeps a small network that starts from scratch from fitting even train.
    config.loss.distillation = 0.0
    config.stage1.update(epochs=180, decay_epochs=(130, 160), learning_rate=5e-3, weight_decay=3e-3)
    config.stage2.update(epochs=90, decay_epochs=(60, 78), learning_rate=3e-3, weight_decay=1e-3)
    config.stage2.update(sampling="equal", initial_detail=0.0)
    for stage in (config.stage1, config.stage2):
        stage.update(batch_size=4, save_every=15, shapes=4)
    return config
