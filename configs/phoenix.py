"""The paper on PHOENIX-2014: MSTNet, with TSRNet at factor 3.

    tsr --config=phoenix --config.data.source=DIR

Published WER, dev / test, not reproduced here: 20.3 / 21.4 dense, and 21.1 / 22.2 at factor 3 (the last figure is
worked back from the paper's WERD). `--config.model.base=vac` switches the base model and its recipe; published dense
WER is 21.8 / 22.8 for `vac_zhu`, 19.8 / 20.5 for `smkd` and 26.1 / 26.7 for `cnn_bilstm`.
"""

from ml_collections import ConfigDict

from tsr_jax.defaults import paper_config


def get_config(base: str = "mstnet") -> ConfigDict:
    return paper_config("phoenix2014", base)
