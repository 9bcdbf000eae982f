"""The whole job in a few minutes on a CPU, on a synthetic corpus that it draws itself.

    tsr --config=demo

The glosses are movements of a drawn figure, so the scores say nothing about real signing.
"""

from ml_collections import ConfigDict

from tsr_jax.defaults import default_config


def get_config(base: str = "vac") -> ConfigDict:
    config = default_config(base)
    config.factor = 4
    config.data.update(reader="synthetic", size=32, margin=2)
    config.model.update(extractor="small", width=64, dropout=0.1)
    # At its published weight, SeqKD keeps a small network that starts from scratch from learning.
    config.loss.distillation = 0.0
    for stage in (config.stage1, config.stage2):
        stage.update(epochs=28, decay_epochs=(22,), learning_rate=3e-3, batch_size=4, save_every=4, shapes=2)
    # Past factor 8, a frame is kept about once in a cycle of its movements, which leaves nothing to learn.
    config.stage2.update(sampling="equal", max_factor=8)
    return config
