"""Random models across losses, penalties, sets and units, checked with plain cvxpy.

Set DCMODEL_RANDOM_MODELS=1000 for the long run.
"""

import os
import warnings
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

import dcmodel as dc

COUNT = int(os.environ.get("DCMODEL_RANDOM_MODELS", "30"))

# Each loss as a function of the prediction and the response, written out by hand.
LOSSES = {
    "squared": lambda z, y: cp.sum_squares(z - y) / (2 * y.size),
    "huber": lambda z, y: cp.mean(cp.huber(z - y, 0.7)),
    "absolute": lambda z, y: cp.mean(cp.abs(z - y)),
    "quantile": lambda z, y: cp.mean(cp.maximum(0.3 * (y - z), 0.7 * (z - y))),
    "root": lambda z, y: cp.norm2(z - y) / np.sqrt(y.size),
    "worst": lambda z, y: cp.norm_inf(z - y),
    "cubic": lambda z, y: cp.pnorm(z - y, 3) / y.size ** (1 / 3),
    "hinge": lambda z, y: cp.mean(cp.pos(1 - cp.multiply(np.sign(y), z))),
    "logistic": lambda z, y: cp.mean(cp.logistic(-cp.multiply(np.sign(y), z))),
    "poisson": lambda z, y: cp.mean(cp.exp(z) - cp.multiply(np.abs(y), z)),
}
FOLDED = {
    "scad": (lambda x: dc.scad(x, 0.2), lambda t: np.clip((0.74 - t) / 2.7, 0, 0.2)),
    "mcp": (lambda x: dc.mcp(x, 0.2), lambda t: np.maximum(0.2 - t / 3, 0)),
    "capped": (lambda x: 0.1 * dc.capped_l1(x, 0.5), lambda t: 0.2 * (t < 0.5 - 1e-9)),
    "tl1": (lambda x: 0.1 * dc.transformed_l1(x, 1), lambda t: 0.2 / (1 + t) ** 2),
    "log": (lambda x: dc.log_penalty(x, 0.1, 0.5), lambda t: 0.1 / (0.5 + t)),
}
PENALTIES = [*FOLDED, "l1-l2", "k"]
SETS = {
    "free": lambda w, rng: [],
    "nonneg": lambda w, rng: [w >= 0],
    "box": lambda w, rng: [w >= -0.5, w <= 1],
    "sum": lambda w, rng: [cp.sum(w) == 1],
    "simplex": lambda w, rng: [w >= 0, cp.sum(w) == 1],
    "polyhedron": lambda w, rng: [rng.integers(-2, 3, (4, w.size)) @ w <= [0, 0, 1, 1]],
    "monotone": lambda w, rng: [cp.diff(w) >= 0],
    "ball": lambda w, rng: [cp.norm2(w) <= 0.8],
    "diamond": lambda w, rng: [cp.norm1(w) <= 1.2],
}


@dataclass
class Recipe:
    seed: int

    def __post_init__(self):
        rng = np.random.default_rng([7, self.seed])
        self.loss, self.set = rng.choice(list(LOSSES)), rng.choice(list(SETS))
        self.penalty = rng.choice(PENALTIES)
        self.on = rng.choice(["entries", "differences", "groups"], p=[0.7, 0.15, 0.15])
        self.budget = rng.random() < 0.2
        self.intercept = rng.random() < 0.3
        m = 2 * rng.integers(2, 9)
        n = rng.integers(m // 2 + 2, 4 * m + 10)
        self.X = rng.normal(size=(n, m)) + rng.normal(size=(n, 1)) * rng.choice([0, 1])
        truth = rng.normal(size=m) * (rng.random(m) < 0.4)
        self.y = self.X @ truth + 0.5 * rng.normal(size=n)
        rescaled = rng.random() < 0.5
        self.factor = 10 ** rng.uniform(-6, 6) if rescaled else 1.0
        self.units = 10 ** rng.uniform(-6, 6, m) if rescaled else None

    def parts(self, w, b):
        """The loss, what is penalised, and the constraints."""
        loss = LOSSES[self.loss](self.X @ w + b, self.y)
        if self.loss in ("logistic", "poisson"):  # so that a minimiser exists
            loss += 0.01 * (cp.sum_squares(w) + cp.square(b))
        inner = {
            "entries": w,
            "differences": cp.diff(w),
            "groups": cp.norm(cp.reshape(w, (-1, 2), order="C"), 2, axis=1),
        }[self.on]
        return loss, inner, SETS[self.set](w, np.random.default_rng(self.seed))

    def declared(self, inner):
        if self.penalty in FOLDED:
            return FOLDED[self.penalty][0](inner)
        if self.penalty == "k":
            return 0.2 * dc.k_sparsity(inner, 2)
        return 0.2 * dc.l1_minus_l2(inner)

    def weights(self, t, rng):
        """Weights of a reweighted l1 norm that lies above P and touches it at t."""
        if self.penalty in FOLDED:
            return FOLDED[self.penalty][1](t)
        if self.penalty == "k":
            return 0.2 * (np.argsort(np.lexsort((rng.random(t.size), -t))) >= 2)
        if not t.any():
            return 0.2 * (np.arange(t.size) != rng.integers(t.size))
        return 0.2 * np.maximum(1 - t / np.linalg.norm(t), 0)

    @property
    def beta(self):
        if self.penalty == "k" and (self.on == "entries" or self.set != "simplex"):
            return 0.0
        return 0.25


def solve(recipe):
    """dcmodel's result, and its point in the recipe's plain units."""
    u = cp.Variable(recipe.X.shape[1])
    b = cp.Variable() if recipe.intercept else cp.Constant(0.0)
    w = u if recipe.units is None else cp.multiply(recipe.units, u)
    loss, inner, constraints = recipe.parts(w, b)
    loss, penalty = recipe.factor * loss, recipe.declared(inner)
    if recipe.budget:
        model = dc.ConstrainedModel(loss, penalty, recipe.beta, constraints)
    else:
        model = dc.Model(loss, penalty, constraints, gamma=recipe.factor)
    with warnings.catch_warnings(action="ignore", category=dc.ConvergenceWarning):
        return model.solve(), w.value, b.value


def contradiction(recipe, w_value, b_value):
    """How much plain cvxpy gains on convex majorants that touch at the point."""
    w = cp.Variable(w_value.size)
    b = cp.Variable() if recipe.intercept else cp.Constant(0.0)
    loss, inner, constraints = recipe.parts(w, b)
    rng, worst = np.random.default_rng(0), 0.0
    for _ in range(3):
        w.value = w_value
        if recipe.intercept:
            b.value = b_value
        worst = max([worst, *(np.max(c.violation()) for c in constraints)])
        t, penalty = np.abs(inner.value), recipe.declared(inner).value
        weights = recipe.weights(np.where(t < 1e-12, 0, t), rng)
        above = penalty + weights @ (cp.abs(inner) - t)
        if recipe.budget:
            worst = max(worst, penalty - recipe.beta)
            objective, rows = loss, [*constraints, above <= max(recipe.beta, penalty)]
            if not recipe.beta:  # as equalities, which a solver can hold exactly
                entries, zeros = inner, np.flatnonzero(weights)
                if recipe.on == "groups":
                    entries = cp.reshape(w, (-1, 2), order="C")
                rows = list(constraints)
                if len(zeros):
                    rows.append(entries[zeros] == 0)
        else:
            objective, rows = loss + above, constraints
        here = objective.value
        with warnings.catch_warnings(action="ignore"):
            least = cp.Problem(cp.Minimize(objective), rows).solve("CLARABEL")
        worst = max(worst, here - least)
    return worst


def test_random_models_are_certified_and_no_verdict_is_contradicted():
    uncertified = []
    for seed in range(COUNT):
        recipe = Recipe(seed)
        result, w, b = solve(recipe)
        if result.certificate.verdict == "stationary":
            assert contradiction(recipe, w, b) <= 1e-6, seed
        else:
            uncertified.append(seed)
    assert len(uncertified) <= COUNT // 100, uncertified


def test_the_check_notices_a_point_that_is_not_stationary():
    recipe = next(r for r in map(Recipe, range(99)) if r.set == "free" and not r.budget)
    _, w, b = solve(recipe)
    assert contradiction(recipe, w + 0.05, b) > 1e-4
