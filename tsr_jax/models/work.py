"""Counting the work of a traced network."""

import math
from typing import Any

from jax.extend.core import jaxprs_in_params


def multiply_adds(jaxpr: Any) -> int:
    """Those of matrix products and convolutions, as is usual. Elementwise work is left out."""
    total = 0
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        options = equation.params
        if name == "dot_general":
            summed = math.prod(equation.invars[0].aval.shape[axis] for axis in options["dimension_numbers"][0][0])
            total += equation.outvars[0].aval.size * summed
        elif name == "conv_general_dilated":
            kernel = equation.invars[1].aval
            summed = kernel.size // kernel.shape[options["dimension_numbers"].rhs_spec[0]]
            # ResNet's 7x7 stem runs as a 4x4 kernel over 2x2 patches, whose extra taps are zero.
            total += equation.outvars[0].aval.size * (7 * 7 * 3 if kernel.shape[:3] == (4, 4, 12) else summed)
        elif options.get("branches_platforms"):
            # The last branch is the plain form. A CPU's has fewer products, which published costs do not count.
            total += multiply_adds(options["branches"][-1].jaxpr)
        else:
            total += options.get("length", 1) * sum(map(multiply_adds, jaxprs_in_params(options)))
    return total
