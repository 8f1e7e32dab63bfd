"""Seconds since 1970, beside an intercept, give the fit of the centred column."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import dcmodel as dc

EPOCH = 1.7e9
rng = np.random.default_rng(0)
t, z = rng.integers(-30, 30, 50), rng.standard_normal(50)
y = 3 + t / 20 + z + 0.3 * rng.standard_normal(50)
w, b, lam = cp.Variable(2), cp.Variable(), cp.Parameter(nonneg=True, value=0.01)

LOSSES = {
    "squared": lambda u: dc.squared_loss(u, y),
    "weighted": lambda u: dc.huber_loss(u, y, sample_weight=np.arange(50) % 3),
    "quantile": lambda u: dc.quantile_loss(u, y, 0.3),
    "poisson": lambda u: dc.poisson_loss(u, np.abs(y).round()),
    "logistic": lambda u: dc.logistic_loss(u, y + 2 * np.sin(t) > 3),
}
PREDICTORS = {
    "dense": lambda t: np.c_[t, z] @ w + b,
    "sparse": lambda t: sp.csr_array(np.c_[t, z]) @ w + b,
    "own ones": lambda t: np.c_[t, z, np.ones(50)] @ cp.hstack([w, b]),
    "by column": lambda t: t * w[0] + z * w[1] + b,
}


def model(origin, loss="squared", predictor="dense", constraints=()):
    loss = LOSSES[loss](PREDICTORS[predictor](origin + t))
    return dc.Model(loss, dc.mcp(w, lam), constraints)


@pytest.mark.parametrize(
    "form",
    [{"loss": name} for name in LOSSES] + [{"predictor": name} for name in PREDICTORS],
    ids=str,
)
def test_the_fit_is_that_of_the_centred_column(form):
    near, far = model(0, **form).solve(), model(EPOCH, **form)
    result = far.solve()
    assert result[w] == pytest.approx(near[w], rel=1e-6)
    assert result[b] + EPOCH * result[w][0] == pytest.approx(near[b], abs=1e-6)
    assert far.loss.value + far.penalty.value == pytest.approx(near.objective)
    assert far.certify(result).verdict == "stationary"
    if form.get("loss") != "quantile":  # whose kinks a rounded intercept misses
        assert far.certify(result.point).verdict == "stationary"


def test_a_wrong_slope_is_improvable_even_with_its_best_intercept():
    far = model(EPOCH)
    point = far.solve().point
    wrong = {w: point[w] + [1e-5, 0], b: point[b] - 1e-5 * (EPOCH + t.mean())}
    certificate = pickle.loads(pickle.dumps(far.certify(wrong)))
    assert certificate.verdict == "improvable"
    assert far.objective(certificate.better_point) < far.objective(wrong)


def test_a_path_and_its_duals_are_in_the_users_variables():
    bound, start = w[0] <= 0.04, {w: [0.04, 0], b: -0.04 * EPOCH}
    near = model(0, constraints=[bound]).path(lam, [1, 0.1, 0.01])
    price = bound.dual_value
    far = model(EPOCH, constraints=[bound]).path(lam, near.values, start=start)
    assert far[b] + EPOCH * far[w][:, 0] == pytest.approx(near[b], abs=1e-6)
    assert far.results[0].history[0][b] == pytest.approx(start[b])
    assert bound.dual_value == pytest.approx(price)


def test_an_intercept_that_is_not_free_cannot_take_the_mean():
    with pytest.raises(dc.ModelError, match="Subtract its mean"):
        model(EPOCH, constraints=[b >= -5]).solve()
