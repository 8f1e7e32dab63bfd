"""No claim may be contradicted by brute force, on seeded problems in 2 or 3 dimensions.

Run this file as a script, with a number of problems, for a longer search.
"""

import sys
import warnings
from collections import Counter
from dataclasses import dataclass
from itertools import product

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import logsumexp

import dcmodel as dc

SLACK = 1e-8  # every objective here is of order 1


def rank(W):
    return np.sort(np.abs(W), axis=1)


def draw_penalty(name, rng, w):
    """The penalty, and its value at each row of an array, written independently."""
    m = w.size
    lam = rng.uniform(0.2, 1.2, m if rng.random() < 0.3 else None)
    a, k = rng.uniform(0.2, 2), int(rng.integers(1, m))

    def scad(t):
        inner = (2 * (a + 2) * lam * t - t**2 - lam**2) / (2 * (a + 1))
        outer = np.where(t <= (a + 2) * lam, inner, (a + 3) * lam**2 / 2)
        return np.where(t <= lam, lam * t, outer)

    def mcp(t):
        return ((a + 1) ** 2 * lam**2 - np.maximum((a + 1) * lam - t, 0) ** 2) / (
            2 * a + 2
        )

    def each(p):
        return lambda W: p(np.abs(W)).sum(axis=1)

    match name:
        case "scad":
            return dc.scad(w, lam, a + 2), each(scad)
        case "mcp":
            return dc.mcp(w, lam, a + 1), each(mcp)
        case "capped":
            return dc.capped_l1(w, a), each(lambda t: np.minimum(t / a, 1))
        case "transformed":
            return dc.transformed_l1(w, a), each(lambda t: (a + 1) * t / (a + t))
        case "log":
            return dc.log_penalty(w, lam, a), each(lambda t: lam * np.log1p(t / a))
        case "k":
            return dc.k_sparsity(w, k), lambda W: rank(W)[:, :-k].sum(axis=1)
        case "l1-l2":
            return dc.l1_minus_l2(
                w
            ), lambda W: np.abs(W).sum(axis=1) - np.linalg.norm(W, axis=1)
        case "differences":
            D = np.diff(np.eye(m), axis=0)
            lam = np.mean(lam)
            return dc.mcp(D @ w, lam, a + 1), lambda W: each(mcp)(W @ D.T)
        case "group":
            lam = np.mean(lam)
            return dc.scad(cp.norm2(w), lam, a + 2), lambda W: scad(
                np.linalg.norm(W, axis=1)
            )
        case "groups" | "top group":
            norms, lam = dc.group_norms(w, [0, 1, 0][:m]), np.mean(lam)

            def sizes(W):
                return np.c_[np.linalg.norm(W[:, ::2], axis=1), np.abs(W[:, 1])]

            if name == "groups":
                return dc.mcp(norms, lam, a + 1), lambda W: each(mcp)(sizes(W))
            return dc.k_sparsity(norms, 1), lambda W: sizes(W).min(axis=1)
        case "spectral":
            M = cp.bmat([[w[0], w[1]], [w[1], w[m - 1]]])

            def smaller(W):  # of the two singular values
                middle, half = (W[:, 0] + W[:, -1]) / 2, (W[:, 0] - W[:, -1]) / 2
                return np.abs(np.abs(middle) - np.hypot(half, W[:, 1]))

            return cp.normNuc(M) - cp.sigma_max(M), smaller
    (P, p), (Q, q) = (draw_penalty(n, rng, w) for n in rng.choice(SEVEN, 2))
    ridge = rng.choice([0, 0.2])
    return P + Q / 2 + ridge * cp.sum_squares(
        w
    ), lambda W: p(W) + q(W) / 2 + ridge * (W**2).sum(axis=1)


SEVEN = ["scad", "mcp", "capped", "transformed", "log", "k", "l1-l2"]
PENALTIES = [*SEVEN, *SEVEN, "sum", "sum", "differences", "group"]
PENALTIES += ["groups", "top group", "spectral"]


def joint_loss(kind, pred, y):
    """The loss, and its value at each row of predictions."""
    if kind == "cox":
        at_risk = np.where(y[:, None] <= y, 0, -np.inf)
        return dc.cox_loss(pred, y - y.min() + 1, np.ones(len(y))), lambda U: np.mean(
            logsumexp(U[:, None] + at_risk, axis=2) - U, axis=1
        )
    if kind == "custom":
        loss = dc.custom_loss(
            pred, lambda u: np.hypot(u - y, 1), lambda u: (u - y) / np.hypot(u - y, 1)
        )
        return loss, lambda U: np.hypot(U - y, 1).mean(axis=1)
    labels = np.argsort(np.argsort(y)) * 3 // len(y)
    slopes = np.unique(labels) - 1.0
    return dc.multinomial_loss(cp.outer(pred, slopes), labels), lambda U: np.mean(
        logsumexp(U[..., None] * slopes, axis=2) - U * (labels - 1), axis=1
    )


def draw_loss(rng, w):
    n = int(rng.choice([2, 4, 12]))
    X = rng.normal(size=(n, w.size)) + rng.choice([0, 1]) * rng.normal(size=(n, 1))
    y = X @ rng.normal(0, 1.5, w.size) + rng.normal(0, 0.5, n)
    share, ridge = rng.dirichlet(np.full(n, 5)), rng.uniform(0.05, 0.5)
    signs = np.where(y > 0, 1, -1)
    others = ["logistic", "huber", "absolute", "cox", "multinomial", "custom"]
    kind = rng.choice(["squared"] * 9 + others)
    if kind in others[3:]:
        loss, value = joint_loss(kind, X @ w, y)
        ridge *= rng.choice([0, 1, 1])  # without it there may be no minimiser
        return 4 * loss + ridge * cp.sum_squares(
            w
        ), lambda W: 4 * value(W @ X.T) + ridge * (W**2).sum(axis=1)
    terms, values = {
        "squared": (cp.square(X @ w - y) / 2, lambda U: (U - y) ** 2 / 2),
        "logistic": (
            4 * cp.logistic(cp.multiply(-signs, X @ w)),
            lambda U: 4 * np.logaddexp(0, -signs * U),
        ),
        "huber": (
            cp.huber(X @ w - y),
            lambda U: np.where(abs(U - y) < 1, (U - y) ** 2, 2 * abs(U - y) - 1),
        ),
        "absolute": (cp.abs(X @ w - y), lambda U: abs(U - y)),
    }[kind]
    ridge *= kind != "squared" or n == 2
    return share @ terms + ridge * cp.sum_squares(
        w
    ), lambda W: values(W @ X.T) @ share + ridge * (W**2).sum(axis=1)


def draw_region(rng, w):
    """The constraints, and a map onto W that keeps zeros where it can."""
    m = w.size
    kind = rng.choice(["none", "none", "none", "signs", "box", "sum", "half"])
    lower = {"signs": np.zeros(m), "box": rng.uniform(-2, 0.3, m)}.get(kind)
    if lower is not None:
        upper = lower + (rng.uniform(1, 3, m) if kind == "box" else np.inf)
        return [w >= lower, w <= upper], lambda W: np.clip(W, lower, upper)
    if kind == "none":
        return [], lambda W: W
    c = rng.uniform(0.5, 1.5, m)

    def onto(W):
        free = np.where(W.any(axis=1, keepdims=True), W != 0, 1) * c
        excess = W @ c - 1 if kind == "sum" else np.minimum(W @ c - 1, 0)
        return W - free * (excess / (free @ c))[:, None]

    return [c @ w == 1 if kind == "sum" else c @ w >= 1], onto


def draw_nonconvex(rng, w):
    """A constraint, a function of each row that it holds <= 0, and a map onto it."""
    c, r = rng.normal(0, 1, w.size), rng.uniform(0.3, 2)

    def distance(W):
        return np.linalg.norm(W - c, axis=1)

    match rng.choice(["outside", "product", "either", "budget", "count", "sphere"]):
        case "outside":
            return cp.norm(w - c) >= r, lambda W: r - distance(W), None
        case "product":
            return w[0] * w[1] >= c[0], lambda W: c[0] - W[:, 0] * W[:, 1], None
        case "either":  # a row for each entry
            return cp.abs(w - c) >= r / 2, lambda W: r / 2 - abs(W - c).min(1), None
        case "budget":
            P, p = draw_penalty(rng.choice(SEVEN), rng, w)
            return r / 2 >= P, lambda W: p(W) - r / 2, None
        case "count":
            return dc.k_sparsity(w, w.size - 1) <= 0, lambda W: rank(W)[:, 0], None
    return (
        cp.sum_squares(w - c) == r**2,
        lambda W: np.abs(distance(W) - r) - 1e-14,
        lambda W: c + r * (W - c) / distance(W)[:, None],
    )


@dataclass
class Problem:
    model: dc.Model | dc.ConstrainedModel
    objective: object  # of each row; infinite beyond the budget
    onto: object
    name: str


def draw(seed):
    rng = np.random.default_rng(seed)
    w, name = cp.Variable(int(rng.integers(2, 4))), PENALTIES[seed % len(PENALTIES)]
    (L, loss), (P, p) = draw_loss(rng, w), draw_penalty(name, rng, w)
    constraints, onto = draw_region(rng, w)
    if rng.random() < 0.15:
        beta = rng.uniform(0.2, 1.5) * (name != "k" or rng.random() < 0.3)
        model = dc.ConstrainedModel(L, P, beta, constraints)
        return Problem(
            model, lambda W: np.where(p(W) <= beta, loss(W), np.inf), onto, name
        )
    gamma = 10 ** rng.uniform(-1.3, 1.3 if rng.random() < 0.25 else 0.3)
    drawn = [draw_nonconvex(rng, w) for _ in range(rng.choice([0, 0, 0, 1, 1, 2]))]
    for _, _, projection in drawn:
        if projection:
            constraints, onto = [], projection

    def objective(W):
        met = np.all([excess(W) <= 0 for _, excess, _ in drawn], axis=0)
        return np.where(met, loss(W) + gamma * p(W), np.inf)

    model = dc.Model(L, P, [*constraints, *(c for c, _, _ in drawn)], gamma)
    return Problem(model, objective, onto, "constrained" if drawn else name)


def grid(m, steps):
    return np.array(list(product(np.linspace(-1, 1, steps), repeat=m)))


GRIDS = {2: (grid(2, 121), grid(2, 7)), 3: (grid(3, 29), grid(3, 5))}


def brute_force(problem, m):
    """A grid, and the best point of each orthant and face refined by zooming in."""
    coarse, fine = GRIDS[m]
    W = problem.onto(6 * coarse * np.abs(coarse))
    order = np.argsort(problem.objective(W))
    best = W[
        order[np.unique(np.sign(W[order]) @ 3.0 ** np.arange(m), return_index=True)[1]]
    ]
    for radius in 0.5 * 0.6 ** np.arange(14):
        near = best[:, None] + radius * fine * (best != 0)[:, None]
        near = problem.onto(near.reshape(-1, m))
        chosen = problem.objective(near).reshape(len(best), -1).argmin(axis=1)
        best = near.reshape(len(best), -1, m)[np.arange(len(best)), chosen]
    return np.vstack([W, best])


def check(seed):
    """Assert every claim at two stationary points, and count what was claimed."""
    problem, tally = draw(seed), Counter(problems=1)
    model, rng = problem.model, np.random.default_rng([seed, 1])
    m = model.variables[0].size
    W = brute_force(problem, m)
    values = problem.objective(W)
    if np.isinf(values).all():
        return tally
    feasible = W[np.isfinite(values)]
    advice = model.gamma_advice() if isinstance(model, dc.Model) else None
    for start in (
        feasible[np.abs(feasible).sum(axis=1).argmin()],
        rng.choice(feasible),
    ):
        with warnings.catch_warnings(action="ignore", category=dc.ConvergenceWarning):
            result = model.solve(start, max_iter=100)
        x, Z, report = result.x, result.objective, model.guarantees(result)
        tally[str(report.optimality)] += 1
        if report.optimality == "none":
            continue
        tally.update(finding.name for finding in report if finding.holds)
        beaten = values.min() < Z - SLACK
        tally["beaten"] += int(beaten)
        if report.optimality == "global":
            floor = Z + report.growth / 2 * ((W - x) ** 2).sum(axis=1)
            assert (values >= floor - 10 * SLACK).all(), (seed, report)
        if report.optimality in ("global", "local"):
            steps = np.vstack([GRIDS[m][1], rng.normal(size=(200, m))])
            near = problem.onto(x + 1e-4 * steps)
            near = near[np.abs(near - x).max(axis=1) < 1e-3]
            assert problem.objective(near).min() >= Z - 1e-11, (seed, report)
        if report.restricted_set and problem.name == "k":
            k = model.penalty.args[1].value
            top = np.argsort(-np.abs(x), kind="stable")[: int(k)]
            rest = np.delete(np.abs(W), top, axis=1)
            same = np.abs(W[:, top]).min(axis=1) >= rest.max(axis=1)
            assert (values[same] >= Z - SLACK).all(), (seed, report)
        for finding in report:
            if finding.max_nonzeros is not None:
                assert np.count_nonzero(x) <= finding.max_nonzeros, (seed, finding)
        if advice and model.gamma < advice.global_below:
            tally["advised global"] += 1
            assert not beaten, (seed, advice)
        if advice and model.gamma > advice.sparse_above:
            tally["advised sparse"] += 1
            assert np.count_nonzero(x) <= advice.k, (seed, advice)
    return tally


@pytest.mark.parametrize("first", [0, 45])
def test_brute_force_contradicts_no_claim(first):
    tally = sum(map(check, range(first, first + 45)), Counter())
    # The search has teeth only if it meets both claims and points that deserve none.
    assert min(tally["global"], tally["local"], tally["beaten"]) >= 5


if __name__ == "__main__":
    total = Counter()
    for seed in range(int(sys.argv[1])):
        try:
            total += check(seed)
        except Exception as error:
            total[f"failed with {type(error).__name__}"] += 1
            print(seed, repr(error), flush=True)
    print(dict(total.most_common()))
