"""The closed forms, against cvxpy."""

import cvxpy as cp
import numpy as np
import pytest

from dcmodel.eigen.ball import maximise_in_ball
from dcmodel.eigen.forms import FORMS
from dcmodel.eigen.metric import Signs
from dcmodel.eigen.reading import read_pencil

P = 12
SIGNS = {"free": Signs(), "nonneg": Signs(np.zeros(P), np.full(P, np.inf))}

pytestmark = [
    pytest.mark.parametrize("kind", ["diagonal", "full"]),
    pytest.mark.parametrize("cone", SIGNS),
]


def test_the_lasso_meets_its_optimality_conditions(pencil, kind, cone):
    rng, signs = np.random.default_rng(0), SIGNS[cone]
    for seed in range(30):
        Q, C = pencil(seed, P, kind)
        a, start = rng.standard_normal((2, P))
        t = rng.choice([0, 0.1, 0.5, 1.5])
        q = read_pencil(Q, C, None).C.lasso(a, t, signs, start)
        pull = a - C @ q
        assert np.array_equal(signs.clip(q), q)
        assert np.abs(pull - t * np.sign(q))[q != 0].max(initial=0) < 1e-12
        assert np.abs(signs.clip(pull)).max() < t + 1e-12


@pytest.mark.parametrize("ties", [False, True])
def test_the_ball_step_solves_its_cone_program(pencil, kind, cone, ties):
    rng, (Q, C) = np.random.default_rng(1), pencil(1, P, kind)
    metric = read_pencil(Q, C, None).C
    w, a, tau = cp.Variable(P, nonneg=cone == "nonneg"), cp.Parameter(P), cp.Parameter()
    ellipsoid = cp.norm(np.linalg.cholesky(C).T @ w) <= 1
    problem = cp.Problem(cp.Maximize(a @ w), [ellipsoid, cp.norm1(w) <= tau])
    for tau.value in np.geomspace(0.5, 10, 25):
        a.value = rng.integers(-2, 3, P) if ties else rng.standard_normal(P)
        start = rng.standard_normal(P) * (rng.random(P) < 0.4)
        v = maximise_in_ball(1.0 * a.value, metric, tau.value, SIGNS[cone], start)
        assert max(v @ C @ v, np.abs(v).sum() / tau.value) < 1 + 1e-13
        assert np.array_equal(SIGNS[cone].clip(v), v)
        assert a.value @ v == pytest.approx(problem.solve(cp.CLARABEL), rel=1e-7)


@pytest.mark.parametrize(("name", "level"), [("lam", 3), ("tau", 1.8), ("k", 4)])
def test_moves_never_lose(pencil, kind, cone, name, level):
    for seed in range(5):
        form = FORMS[name](
            read_pencil(*pencil(seed, P, kind), None), level, SIGNS[cone]
        )
        v = np.random.default_rng(seed).random(P) * (np.arange(P) < 4)
        v = form.C.normalised(v)
        v *= min(1, 1.8 / v.sum())  # now feasible in every form
        gains = [form.gain(v)]
        for _ in range(12):
            gains.append(form.gain(v := form.move(v)))
        assert gains[-1] - gains[0] > 1e-3 * abs(gains[0])
        assert np.diff(gains).min() > -1e-12 * gains[-1]
