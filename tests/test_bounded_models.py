"""Models that are feasible and bounded by construction are never said to be neither.

Set DCMODEL_BOUNDED_MODELS=2000 for the long run, and DCMODEL_FIRST_SEED to draw others.
"""

import os

import cvxpy as cp
import numpy as np
import pytest

import dcmodel as dc

FIRST = int(os.environ.get("DCMODEL_FIRST_SEED", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("DCMODEL_BOUNDED_MODELS", "25")))

# Each holds c, and lies within a few r of it.
COMPACT = [
    lambda w, c, r, rng: [cp.sum_squares(w - c) <= r**2],
    lambda w, c, r, rng: [cp.norm(w - c) <= r],
    lambda w, c, r, rng: [cp.norm1(w - c) <= r],
    lambda w, c, r, rng: [w >= c - r, w <= c + r, cp.sum(w) == c.sum()],
    lambda w, c, r, rng: [w >= c - r / w.size, cp.sum(w) == c.sum()],
    lambda w, c, r, rng: [
        cp.norm(w - c) <= r,
        rng.integers(1, 4, w.size) @ (w - c) == 0,
    ],
    lambda w, c, r, rng: [np.r_[np.eye(w.size), -np.ones((1, w.size))] @ (w - c) <= r],
]
PENALTIES = [
    lambda w: dc.mcp(w, 1),
    lambda w: dc.scad(w, 0.5),
    lambda w: dc.capped_l1(w, 1),
    lambda w: dc.log_penalty(w, 1, 0.5),
    lambda w: dc.l1_minus_l2(w),
    lambda w: dc.k_sparsity(w, 1),
]


def draw(seed):
    """A model, its variable, and perhaps a start."""
    rng = np.random.default_rng([13, seed])
    m = rng.integers(2, 5)
    w, slope = cp.Variable(m), rng.choice([-2.0, -1, 1, 3], m)
    c = rng.integers(-2, 3, m) * rng.choice([0.5, 1, 1e2, 1e4, 1e6])
    r, target = rng.choice([0.01, 1, 1, 10]), rng.integers(-3, 4, m)
    penalty, region = rng.choice(PENALTIES)(w), rng.choice(COMPACT)(w, c, r, rng)
    coercive = [cp.sum_squares(w - target), cp.norm1(w - target), cp.norm(w)]
    loss = rng.choice([slope @ w, slope @ w, *coercive])
    start = rng.choice([None, None, 0.5, 1.0])
    start = start and start * rng.integers(-2, 3, m)
    match rng.integers(6):
        case 0:  # the budget alone bounds a linear loss
            model = dc.ConstrainedModel(
                slope @ w, rng.choice(PENALTIES[:3])(w - c), 0.25
            )
        case 1:  # outside a ball
            norm = rng.choice([cp.sum_squares(w), cp.norm(w), cp.norm1(w)])
            model = dc.ConstrainedModel(rng.choice(coercive), -norm, -r)
        case 2:  # outside a ball, within a set that reaches out of it
            model = dc.ConstrainedModel(loss, -cp.norm(w - c), -r / 10, region)
        case 3:  # g alone bounds a linear loss
            concave = rng.choice([cp.norm1(w), cp.norm(w), cp.max(w)])
            model = dc.Model(slope @ w, cp.sum_squares(w - target) - concave)
        case _:
            model = dc.Model(loss, penalty, region)
    return model, w, start


@pytest.mark.filterwarnings("ignore::dcmodel.errors.ConvergenceWarning")
@pytest.mark.parametrize("seed", SEEDS)
def test_a_feasible_bounded_model_gives_a_feasible_point(seed):
    model, w, start = draw(seed)
    result = model.solve(start)
    assert result.status != "diverging"
    assert np.isfinite(result.objective)
    size = 1 + np.abs(result[w]).max()
    assert all(np.max(c.violation()) <= 1e-8 * size for c in model.constraints)
    if isinstance(model, dc.ConstrainedModel):
        assert model.penalty.value <= model.beta + 1e-8 * size
