"""An expression too deep for cvxpy's recursion is refused, wherever it is given."""

import cvxpy as cp
import numpy as np
import pytest

import dcmodel as dc

w, y = cp.Variable(2), np.array([0.0, 1])
SETTINGS = {
    **dict.fromkeys(["scad", "mcp", "capped_l1", "transformed_l1", "k_sparsity"], (1,)),
    **dict.fromkeys([n for n in dc.__all__ if n.endswith("_loss")], (y,)),
    "log_penalty": (1, 1),
    "l1_minus_l2": (),
    "folded_concave": (np.arctan, lambda t: 1 / (1 + t**2)),
    "group_norms": ([0, 0],),
    "quantile_loss": (y, 0.5),
    "cox_loss": (y + 1, y),
    "custom_loss": (np.exp, np.exp),
    "Model": (),
}


def deep(e):
    for _ in range(150):
        e = 0.999 * e + 0.001
    return e


@pytest.mark.parametrize("name", SETTINGS)
def test_as_the_first_argument(name):
    with pytest.raises(dc.ModelError, match="nested more than"):
        getattr(dc, name)(deep(w[0] if name == "Model" else w), *SETTINGS[name])


@pytest.mark.parametrize(
    "call",
    [
        lambda e: dc.mcp(w, e),
        lambda e: dc.k_sparsity(w, e),
        lambda e: dc.squared_loss(w[0], e),
        lambda e: dc.Model(w[0], gamma=e),
        lambda e: dc.ConstrainedModel(w[0], w[1], e),
        lambda e: dc.Model(w[0], 0, [w[0] >= e]),
    ],
)
def test_as_a_setting(call):
    with pytest.raises(dc.ModelError, match="nested more than"):
        call(deep(cp.Parameter(value=1.0)))
