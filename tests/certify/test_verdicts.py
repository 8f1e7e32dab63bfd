"""Verdicts against brute force, at points where many pieces tie.

A random point is almost never stationary. So each problem here is built around its
point: the gradient is chosen to solve the subproblem of one active piece, and the
verdict turns on the others.
"""

from dataclasses import dataclass
from functools import cache

import cvxpy as cp
import numpy as np
import pytest

import dcmodel as dc
import oracles

SEEDS = range(6)
VERDICTS = ["stationary", "improvable"]
PENALTIES = ["k_sparsity", "capped_l1", "l1_minus_l2"]
LOSSES = ["squares", "linear", "absolute"]
FAMILIES = [
    (penalty, loss, constrained)
    for penalty in PENALTIES
    for loss in LOSSES
    for constrained in (False, True)
    if not (constrained and penalty == "l1_minus_l2")
]
BOX = 8  # never active at the point; it keeps the linear losses bounded


@dataclass
class Problem:
    """ℓ = c·w + the loss of Xw − y, over Aw ≤ b, Ew = E·point and the box."""

    penalty: str
    settings: tuple
    loss: str
    constrained: bool
    point: np.ndarray
    gamma: float
    X: np.ndarray
    y: np.ndarray
    c: np.ndarray
    A: np.ndarray
    b: np.ndarray
    E: np.ndarray
    verdict: str

    def penalty_at(self, w):
        return getattr(oracles, self.penalty)(w, *self.settings)

    def objective_at(self, w):
        r = self.X @ w - self.y
        fit = {"squares": r @ r / 2, "linear": 0, "absolute": np.abs(r).sum()}
        loss = self.c @ w + fit[self.loss]
        return loss if self.constrained else loss + self.gamma * self.penalty_at(w)

    def violation_at(self, w):
        excess = self.penalty_at(w) - self.penalty_at(self.point)
        return np.r_[
            self.A @ w - self.b,
            np.abs(self.E @ (w - self.point)),
            np.abs(w) - BOX,
            excess if self.constrained else 0,
        ].max()

    def model(self, objective=1.0, columns=None, rows=1.0):
        """The model in u = w/columns, with its objective and its rows rescaled."""
        u = cp.Variable(len(self.point))
        w = u if columns is None else cp.multiply(columns, u)
        if self.loss == "squares":
            loss = cp.sum_squares(self.X @ w - self.y) / 2
        elif self.loss == "absolute":
            loss = self.c @ w + cp.norm1(self.X @ w - self.y)
        else:
            loss = self.c @ w
        constraints = [(rows * self.A) @ w <= rows * self.b, w >= -BOX, w <= BOX]
        if len(self.E):
            constraints.append((rows * self.E) @ w == rows * (self.E @ self.point))
        penalty = getattr(dc, self.penalty)(w, *self.settings)
        if self.constrained:
            beta = self.penalty_at(self.point)
            return dc.ConstrainedModel(
                objective * loss, rows * penalty, rows * beta, constraints
            )
        return dc.Model(objective * loss, penalty, constraints, objective * self.gamma)


def random_problem(rng, penalty, loss, constrained):
    m, gamma = int(rng.integers(3, 6)), float(rng.integers(1, 4))
    if penalty == "k_sparsity":
        point = rng.choice([-1.0, 0, 0, 1, 1], m)
        settings = (int(rng.integers(1, m)),)
        slopes = list(oracles.k_sparsity_slopes(point, *settings))
    elif penalty == "capped_l1":
        point, settings = rng.choice([-1.0, 0, 1, 1, 2], m), (1,)
        slopes = list(oracles.capped_l1_slopes(point))
    else:
        point, settings, slopes = np.zeros(m), (), [np.zeros(m)]

    A = rng.integers(-2, 3, (m, m)).astype(float)
    slack = rng.random(m) < 0.15
    b = A @ point + slack
    E = rng.integers(-1, 2, (rng.integers(2), m)).astype(float)
    normal = A.T @ (rng.integers(0, 7, m) * ~slack) + E.T @ rng.integers(-2, 3, len(E))
    subgradient = np.where(point, np.sign(point), rng.integers(-2, 3, m) / 2)
    gradient = -normal - gamma * (subgradient - slopes[rng.integers(len(slopes))])

    X = rng.integers(-1, 2, (3, m)).astype(float)
    residual, c = rng.integers(-1, 2, 3), np.zeros(m)
    if loss == "squares":
        residual = np.r_[residual, gradient - X.T @ residual]
        X = np.vstack([X, np.eye(m)])
    y = X @ point - residual
    if loss == "squares":
        derivative = oracles.least_squares(X, y, point)
    elif loss == "absolute":
        c = gradient - X.T @ np.where(residual, residual, rng.choice([-1, 1], 3))
        derivative = oracles.linear(c) + oracles.absolute_deviation(X, y, point)
    else:
        c = gradient
        derivative = oracles.linear(c)

    cone = oracles.tangent_cone(point, A, b, E)
    if constrained:
        passes = oracles.is_b_stationary(derivative, point, slopes, cone)
    elif penalty == "l1_minus_l2":
        passes = oracles.is_l1_minus_l2_stationary_at_zero(derivative, gamma, cone)
    else:
        passes = oracles.is_d_stationary(derivative, point, slopes, gamma, cone)
    verdict = "stationary" if passes else "improvable"
    return Problem(
        penalty, settings, loss, constrained, point, gamma, X, y, c, A, b, E, verdict
    )


@cache
def draw(family, verdict, seed=0):
    """The first problem of a seeded stream to which brute force gives this verdict."""
    rng = np.random.default_rng([FAMILIES.index(family), VERDICTS.index(verdict), seed])
    problems = (random_problem(rng, *family) for _ in range(200))
    return next(problem for problem in problems if problem.verdict == verdict)


def assert_right(problem, certificate, columns=1.0):
    assert certificate.verdict == problem.verdict
    if problem.verdict == "improvable":
        better = columns * certificate.better_point
        assert problem.violation_at(better) <= 1e-7
        assert problem.objective_at(better) < problem.objective_at(problem.point)
    else:
        assert certificate.better_point is None
        assert certificate.residual <= certificate.tolerance


every_family = pytest.mark.parametrize(
    "family", FAMILIES, ids=lambda f: f"{f[0]}-{f[1]}-{'beta' if f[2] else 'gamma'}"
)
both_verdicts = pytest.mark.parametrize("verdict", VERDICTS)


@every_family
@both_verdicts
@pytest.mark.parametrize("seed", SEEDS)
def test_the_verdict_is_that_of_brute_force(family, verdict, seed):
    problem = draw(family, verdict, seed)
    assert_right(problem, problem.model().certify(problem.point))


@every_family
@both_verdicts
@pytest.mark.parametrize("part", ["objective", "rows"])
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_verdict_ignores_the_units_of_the_objective_and_the_constraints(
    family, verdict, part, scale
):
    problem = draw(family, verdict)
    assert_right(problem, problem.model(**{part: scale}).certify(problem.point))


@every_family
@both_verdicts
@pytest.mark.parametrize("exponents", [[-20], [20], [-20, 20, 0]], ids=str)
def test_the_verdict_ignores_the_units_of_the_columns(family, verdict, exponents):
    problem = draw(family, verdict)
    # 2^20 is about a million, and dividing by it keeps the ties exact.
    columns = 2.0 ** np.resize(exponents, len(problem.point))
    certificate = problem.model(columns=columns).certify(problem.point / columns)
    assert_right(problem, certificate, columns)


@every_family
def test_the_direction_is_feasible_and_descends(family):
    problem = draw(family, "improvable")
    direction = problem.model().certify(problem.point).direction
    nearby = problem.point + 1e-4 * direction / np.abs(direction).max()
    assert problem.violation_at(nearby) <= 1e-8
    assert problem.objective_at(nearby) < problem.objective_at(problem.point)


@every_family
def test_descent_from_an_improvable_point_ends_lower_and_certified(family):
    problem = draw(family, "improvable")
    model = problem.model()
    result = model.solve(start=problem.point)
    assert result.objective < problem.objective_at(problem.point)
    assert model.certify(result).verdict == "stationary"


def quadratic_with_gradient(w, point, gradient):
    return cp.sum_squares(w - (point - gradient)) / 2


def assert_verdict(model, point, stationary):
    certificate = model.certify(point)
    assert certificate.verdict == ("stationary" if stationary else "improvable")
    if not stationary:
        assert model.objective(certificate.better_point) < model.objective(point)
        assert model.certify(certificate.better_point).verdict != "infeasible"


@pytest.mark.parametrize("penalty", ["k_sparsity", "capped_l1"])
@pytest.mark.parametrize("seed", range(20))
def test_the_verdict_on_a_box_is_that_of_brute_force(penalty, seed):
    rng = np.random.default_rng(seed)
    point = rng.choice([-1.0, 0, 1, 2], 4)
    lower, upper = point - (rng.random(4) < 0.4), point + (rng.random(4) < 0.4)
    gradient = -np.sign(point) * rng.integers(0, 2, 4)
    if penalty == "k_sparsity":
        setting, slopes = 2, oracles.k_sparsity_slopes(point, 2)
    else:
        setting, slopes = 1, oracles.capped_l1_slopes(point)
    rows = np.vstack([np.eye(4), -np.eye(4)])
    cone = oracles.tangent_cone(point, rows, np.r_[upper, -lower])
    truth = oracles.is_d_stationary(oracles.linear(gradient), point, slopes, 1, cone)
    w = cp.Variable(4)
    loss = quadratic_with_gradient(w, point, gradient)
    model = dc.Model(loss, getattr(dc, penalty)(w, setting), [w >= lower, w <= upper])
    assert_verdict(model, point, truth)


def test_a_stationary_certificate_covers_every_active_piece():
    w, point = cp.Variable(3), np.array([3.0, 0, 0])
    model = dc.Model(cp.sum_squares(w - point), dc.k_sparsity(w, 2))
    certificate = model.certify(point)
    assert certificate.verdict == "stationary"
    assert certificate.active_pieces == certificate.covered_pieces == 4


def test_the_better_point_of_several_variables_is_a_dictionary():
    w, b = cp.Variable(2), cp.Variable()
    model = dc.Model(cp.sum_squares(w - 2) + cp.square(b - 1), dc.capped_l1(w, 1))
    point = {w: np.ones(2), b: 1.0}
    better = model.certify(point).better_point
    assert np.shape(better[w]) == (2,)
    assert np.shape(better[b]) == ()
    assert model.objective(better) < model.objective(point)


# Ties too many to enumerate. Each has a closed-form verdict, which brute force
# confirms at a small size.


def sparse_portfolio(m, stationary):
    """With a slot to spare, a point of the simplex must minimise the loss there."""
    point = np.r_[0.5, 0.25, 0.25, np.zeros(m - 3)]
    gradient = 1.0 + np.r_[0, 0, 0, np.random.default_rng(m).integers(0, 4, m - 3)]
    if not stationary:
        gradient[-2] = 0.99
    return point, gradient


@pytest.mark.parametrize("stationary", [True, False])
def test_brute_force_confirms_the_verdict_on_a_small_simplex(stationary):
    point, gradient = sparse_portfolio(7, stationary)
    cone = oracles.tangent_cone(point, -np.eye(7), 0, np.ones((1, 7)))
    loss, slopes = oracles.linear(gradient), oracles.k_sparsity_slopes(point, 5)
    assert oracles.is_d_stationary(loss, point, slopes, 2, cone) is stationary


@pytest.mark.parametrize("stationary", [True, False])
@pytest.mark.parametrize(("m", "k"), [(7, 5), (400, 20)])
def test_spare_slots_on_a_simplex_are_decided(m, k, stationary):
    point, gradient = sparse_portfolio(m, stationary)
    w = cp.Variable(m)
    loss, penalty = quadratic_with_gradient(w, point, gradient), dc.k_sparsity(w, k)
    simplex = [w >= 0, cp.sum(w) == 1]
    assert_verdict(dc.Model(loss, penalty, simplex, gamma=2), point, stationary)
    assert_verdict(dc.ConstrainedModel(loss, penalty, 0, simplex), point, stationary)


# At w = 1 with w increasing and its sum fixed, the extreme directions move mass from
# a prefix to a suffix. Capped-ℓ1 gains 1 for each unit moved. Against the gradient
# rise·i/m, the cheapest such move costs rise/2.
every_rise = pytest.mark.parametrize("rise", [1.875, 2.125, 4])


@every_rise
def test_brute_force_confirms_the_verdict_on_a_short_monotone_sequence(rise):
    point, steps = np.ones(6), -np.diff(np.eye(6), axis=0)
    cone = oracles.tangent_cone(point, steps, 0, np.ones((1, 6)))
    loss = oracles.linear(rise * np.arange(6) / 6)
    slopes = oracles.capped_l1_slopes(point)
    assert oracles.is_d_stationary(loss, point, slopes, 1, cone) is (rise > 2)


@every_rise
@pytest.mark.parametrize("m", [6, 60])
def test_capped_ties_under_monotone_constraints_are_decided(m, rise):
    w, point = cp.Variable(m), np.ones(m)
    loss = quadratic_with_gradient(w, point, rise * np.arange(m) / m)
    model = dc.Model(loss, dc.capped_l1(w, 1), [cp.diff(w) >= 0, cp.sum(w) == m])
    assert model.active_pieces(point).count == 2**m
    assert_verdict(model, point, rise > 2)


def test_capped_ties_that_can_all_move_together_are_improvable():
    w, point = cp.Variable(60), np.ones(60)
    loss = quadratic_with_gradient(w, point, np.linspace(-3, 2, 60))
    model = dc.Model(loss, dc.capped_l1(w, 1), [cp.diff(w) >= 0])
    assert_verdict(model, point, stationary=False)


@pytest.mark.parametrize("weak_block", [None, 0, 17, 29])
def test_one_improvable_block_among_independent_blocks_is_found(weak_block):
    """Each pair can only spread apart, which gains 1 and costs its gap in gradient."""
    gaps = np.where(np.arange(30) == weak_block, 0.9, 1.1)
    w, point = cp.Variable(60), np.ones(60)
    loss = quadratic_with_gradient(w, point, np.r_[np.zeros(30), gaps])
    pairs = [w[:30] <= w[30:], w[:30] + w[30:] == 2]
    assert_verdict(dc.Model(loss, dc.capped_l1(w, 1), pairs), point, weak_block is None)
