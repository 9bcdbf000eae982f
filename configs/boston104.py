from ml_collections import ConfigDict

from tsr_jax.defaults import default_config


def get_config(base: str = "vac") -> ConfigDict:
    config = default_config(base)
    config.factor = 4
    config.data.update(size=48, margin=4, dev_share=0.0)
    config.model.update(extractor="small", width=128)
    config.stage1.update(epochs=60, batch_size=4, learning_rate=2e-3, decay_epochs=(40, 52), save_every=10, shapes=3)
    config.stage2.update(epochs=20, batch_size=4, learning_rate=1e-3, decay_epochs=(12, 17), save_every=5, shapes=2)
    return config
