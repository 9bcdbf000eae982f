"""The paper's PHOENIX recipe on PHOENIX-2014-T.

    tsr --config=phoenix_t --config.data.source=DIR

The paper publishes no score on this corpus, and we have measured none.
"""

from ml_collections import ConfigDict

from tsr_jax.defaults import paper_config


def get_config(base: str = "mstnet") -> ConfigDict:
    return paper_config("phoenix2014t", base)
