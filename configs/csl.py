"""The paper on CSL, scored by character: MSTNet, with TSRNet at factor 11.

    tsr --config=csl --config.data.source=DIR

Published WER, not reproduced here: 0.7 dense, and unchanged up to factor 5. CSL has no dev split, so the last
epoch is kept.
"""

from ml_collections import ConfigDict

from tsr_jax.defaults import paper_config


def get_config(base: str = "mstnet_csl") -> ConfigDict:
    config = paper_config("csl", base)
    config.factor = 11
    config.stage1.update(epochs=30, decay_epochs=(20,))
    config.stage2.update(epochs=15, decay_epochs=(5, 10))
    return config
