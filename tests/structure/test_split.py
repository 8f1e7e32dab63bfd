"""Penalties typed as they are printed, and the g − h that is derived from them."""

import cvxpy as cp
import numpy as np
import pytest

import dcmodel as dc

# Each form is written once, for a namespace that is either cvxpy or NumPy.
FORMS = {
    "log1p": lambda xp, w: xp.log1p(xp.abs(w) / 0.5),
    "log": lambda xp, w: xp.log(xp.abs(w) + 0.5),
    "exponential": lambda xp, w: 1 - xp.exp(-xp.abs(w)),
    "root": lambda xp, w: xp.sqrt(xp.abs(w) + 0.1),
    "power": lambda xp, w: xp.power(xp.abs(w) + 0.1, 0.25),
    "reciprocal": lambda xp, w: (
        1 - 2 * (cp.inv_pos if xp is cp else np.reciprocal)(xp.abs(w) + 2)
    ),
    "Cauchy": lambda xp, w: xp.log1p(xp.square(w)),
    "Welsch": lambda xp, w: 1 - xp.exp(-xp.square(w - 1)),
    "log of a hinge": lambda xp, w: xp.log1p(xp.maximum(w, 0)),
    "capped": lambda xp, w: xp.minimum(xp.abs(w), 1),
    "clipped square": lambda xp, w: xp.minimum(xp.square(2 * w - 1), 1.5),
    "two wells": lambda xp, w: xp.minimum(xp.square(w - 1), xp.abs(w + 1)),
    "minimum of three": lambda xp, w: (
        cp.minimum(cp.abs(w), cp.square(w - 2) + 0.25, 1)
        if xp is cp
        else np.minimum(np.minimum(np.abs(w), np.square(w - 2) + 0.25), 1)
    ),
    "ramp": lambda xp, w: xp.minimum(xp.maximum(1 - w, 0), 2),
    "abs of a convex term": lambda xp, w: xp.abs(xp.abs(w) - 1),
    "abs of a difference": lambda xp, w: xp.abs(xp.square(w) / 4 - xp.abs(w - 1)),
    "maximum of DC terms": lambda xp, w: xp.maximum(
        xp.minimum(xp.abs(w), 1), 0.5 - xp.abs(w - 0.25)
    ),
    "sum and scaling": lambda xp, w: (
        3 * xp.minimum(xp.abs(w), 1) + xp.log1p(xp.abs(w - 1)) / 2 - xp.abs(w) / 4
    ),
    "negated minimum": lambda xp, w: -xp.minimum(xp.abs(w), 1),
    "convex": lambda xp, w: xp.abs(w),
    "concave": lambda xp, w: -xp.abs(w - 0.5),
}
every_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def along(expression, w, points):
    values = []
    for w.value in points:
        values.append(float(expression.value))
    return np.array(values)


@every_form
def test_the_split_is_a_difference_of_convex_functions_equal_to_the_penalty(form):
    w = cp.Variable(3)
    model = dc.Model(0, cp.sum(form(cp, w)))
    line = np.outer(np.linspace(-4, 4, 33), [1, -0.5, 0.25]) + np.array([0, 0, 1])
    g, h = along(model.g, w, line), along(model.h, w, line)
    assert g - h == pytest.approx(form(np, line).sum(axis=1), abs=1e-9)
    assert model.g.is_convex()
    assert np.diff(g, 2).min() >= -1e-9
    assert np.diff(h, 2).min() >= -1e-9


@every_form
@pytest.mark.parametrize("target", [-2.3, 0.4])
def test_descent_ends_where_no_neighbour_on_a_grid_is_lower(form, target):
    w = cp.Variable()
    model = dc.Model(cp.square(w - target) / 2, form(cp, w), gamma=0.5)
    result = model.solve(start=1.0)
    grid = result[w] + np.linspace(-0.01, 0.01, 201)
    values = (grid - target) ** 2 / 2 + 0.5 * form(np, grid)
    assert result.certificate.verdict == "stationary"
    assert result.objective == pytest.approx(values.min(), abs=1e-6)


@every_form
def test_the_search_finds_the_least_value_on_a_grid(form):
    w = cp.Variable()
    model = dc.Model(cp.square(w - 1.7) / 2, form(cp, w), gamma=0.5)
    grid = np.linspace(-5, 5, 100_001)
    least = np.min((grid - 1.7) ** 2 / 2 + 0.5 * form(np, grid))
    assert least - 1e-3 <= model.solve(restarts=2).objective <= least + 1e-6


@pytest.mark.parametrize(
    "penalty",
    [
        lambda W: cp.sum(cp.log1p(cp.norm(W, 2, axis=1))),
        lambda W: cp.sqrt(cp.norm1(W) + 1),
        lambda W: cp.sum(cp.minimum(cp.abs(W), np.array([1.0, 2]))),
        lambda W: cp.minimum(cp.norm1(W[0]), cp.sum_squares(W[1]), cp.max(W)),
        lambda W: cp.min(cp.sum(cp.square(W - 1), axis=1)),
        lambda W: cp.sum(cp.min(cp.abs(W), axis=0)),
        lambda W: cp.max(cp.minimum(cp.abs(W), 1)),
        lambda W: np.array([1.0, 2, 3]) @ cp.minimum(cp.abs(W[:, 0]), 1),
        lambda W: cp.mean(cp.multiply(np.array([1.0, -2]), cp.abs(W))),
        lambda W: cp.norm1(W[:, 0]) - cp.max(np.ones((2, 3)) @ W[:, 0]),
        lambda W: cp.abs(cp.norm1(W[0]) - cp.norm_inf(W[1])),
        lambda W: dc.scad(W[0], 1) + 2 * dc.capped_l1(W[1], 1) + dc.l1_minus_l2(W[2]),
    ],
)
def test_the_split_respects_shapes_axes_and_weights(penalty):
    W = cp.Variable((3, 2))
    expression = penalty(W)
    model = dc.Model(cp.sum_squares(W), expression)
    for start, d in np.random.default_rng(0).normal(size=(3, 2, 3, 2)):
        line = [start + t * d for t in np.linspace(-2, 2, 9)]
        g, h = along(model.g, W, line), along(model.h, W, line)
        assert g - h == pytest.approx(along(expression, W, line), abs=1e-9)
        assert min(np.diff(g, 2).min(), np.diff(h, 2).min()) >= -1e-9


def test_the_split_follows_a_parameter():
    w, eps = cp.Variable(2), cp.Parameter(pos=True, value=1.0)
    model = dc.Model(0, cp.sum(cp.log1p(cp.abs(w) / eps)))
    w.value = np.array([0.5, -2])
    for eps.value in (1.0, 0.01):
        expected = np.log1p(np.abs(w.value) / eps.value).sum()
        assert model.g.value - model.h.value == pytest.approx(expected)


def test_a_clipped_loss_ignores_outliers():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 2))
    y = X @ [1, -2] + 0.05 * rng.normal(size=30)
    y[:3] += 6
    w = cp.Variable(2)
    result = dc.Model(0, cp.sum(cp.minimum(cp.square(X @ w - y), 1))).solve()
    assert result[w] == pytest.approx(np.linalg.lstsq(X[3:], y[3:])[0], abs=1e-5)


@pytest.mark.parametrize(
    ("penalty", "named"),
    [
        (lambda w: cp.multiply(cp.abs(w), cp.log(w)), "log"),
        (lambda w: w / w[::-1], "coef"),
        (lambda w: cp.abs(w) / (1 + cp.square(w)), "abs"),
        (lambda w: cp.entr(cp.abs(w)), "entr"),
        (lambda w: cp.exp(cp.minimum(cp.abs(w), 1)), "exp"),
        (lambda w: cp.log(cp.square(w) - 1), "log"),
    ],
)
def test_a_term_with_no_known_split_is_refused_by_name(penalty, named):
    w = cp.Variable(2, name="coef")
    with pytest.raises(dc.ModelError, match=named):
        dc.Model(cp.sum_squares(w), cp.norm1(w) + cp.sum(penalty(w)))


@pytest.mark.parametrize("outer", [cp.sqrt, cp.log, lambda t: cp.power(t, 0.3)])
def test_an_infinite_slope_at_zero_is_refused_with_a_remedy(outer):
    w = cp.Variable(2)
    with pytest.raises(dc.ModelError, match=r"\+ (eps|ε)"):
        dc.Model(cp.sum_squares(w), cp.sum(outer(cp.abs(w))))


@pytest.mark.parametrize("kept", [1, 4, 6])
def test_least_trimmed_squares_splits(kept):
    w, point = cp.Variable(6), np.array([3, -1, 0.5, 2, -4, 0])
    model = dc.Model(0, cp.sum_smallest(cp.square(w), kept))
    w.value = point
    assert model.g.is_convex()
    assert model.h.is_convex()
    expected = np.sort(point**2)[:kept].sum()
    assert (model.g - model.h).value == pytest.approx(expected)
    assert model.objective(point) == pytest.approx(expected)
