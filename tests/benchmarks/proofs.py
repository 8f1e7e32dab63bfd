"""Proving global optima: the sizes that can be proved, beside SCIP.

SCIP starts from the optimum. Its big-Ms are half as large again as the optimum's
largest entry, which is tighter than a user could know.
"""

from dataclasses import dataclass
from time import perf_counter

import cvxpy as cp
import numpy as np

import dcmodel as dc

from .. import oracles
from .problems import DATA, regression_data, tracking_data
from .table import duration, print_table, ratio, target

OURS, THEIRS = 10, 6  # time limits, in seconds
LAM, SHAPES = 0.1, {"mcp": 3.0, "scad": 3.7}


@dataclass(frozen=True)
class Case:
    """`data` is a shape to draw or a data set's name. `sparsity` is K or a name."""

    loss: str
    data: tuple[int, int] | str
    sparsity: int | str
    is_aim: bool = False

    def __str__(self):
        data = self.data if isinstance(self.data, str) else "{}x{}".format(*self.data)
        sparsity = self.sparsity if self.sparsity in SHAPES else f"K {self.sparsity}"
        return f"{self.loss}, {data}, {sparsity}"

    def arrays(self, seed):
        if self.loss == "tracking":
            X, y = tracking_data(self.data)
            return 100 * X, 100 * y
        if isinstance(self.data, str):
            X, y = regression_data(self.data)
            return (X - X.mean(axis=0)) / X.std(axis=0), (y - y.mean()) / y.std()
        # Two more true columns than K, some of them weak, and a signal as strong as
        # the noise: with a clear answer the proof would be over at once.
        rng, (n, m) = np.random.default_rng(seed), self.data
        X = oracles.correlated_regression(seed, n, m, 1, rho=0.5)[0]
        count = 5 if self.sparsity in SHAPES else self.sparsity + 2
        signal = X[:, rng.permutation(m)[:count]] @ rng.standard_normal(count)
        signal /= signal.std()
        if self.loss == "logistic":
            return X, np.where(2 * signal > rng.logistic(size=n), 1.0, -1.0)
        y = signal + rng.standard_normal(n) * (0.5 if self.sparsity in SHAPES else 1)
        return X, (y - y.mean()) / y.std()

    def model(self, X, y):
        w, is_tracking = cp.Variable(X.shape[1]), self.loss == "tracking"
        loss = getattr(dc, f"{'squared' if is_tracking else self.loss}_loss")(X @ w, y)
        if self.sparsity in SHAPES:
            return dc.Model(loss, getattr(dc, self.sparsity)(w, LAM))
        simplex = [w >= 0, cp.sum(w) == 1] if is_tracking else []
        return dc.ConstrainedModel(loss, dc.k_sparsity(w, self.sparsity), 0, simplex)


RACES = (
    Case("squared", (200, 30), 5),
    Case("squared", (200, 50), 6),
    Case("squared", (100, 40), "mcp"),
    Case("tracking", "indtrack1", 5),
    Case("logistic", (200, 20), 4),
    Case("quantile", (100, 30), 5),
    Case("quantile", (100, 10), "mcp"),
)
SIZES = (
    Case("squared", (200, 100), 8),
    Case("squared", (200, 120), 8, is_aim=True),
    Case("squared", "eyedata", 4),
    *(Case("squared", (100, 60), name) for name in SHAPES),
    *(Case("squared", (100, 90), name, is_aim=True) for name in SHAPES),
    Case("tracking", "indtrack2", 7),
    Case("tracking", "indtrack5", 4),
    Case("tracking", "indtrack2", 10, is_aim=True),
    Case("logistic", (200, 50), 6),
    Case("logistic", (200, 80), 6, is_aim=True),
    Case("logistic", (200, 20), "mcp", is_aim=True),
    Case("quantile", (100, 20), "mcp", is_aim=True),
)


def run(options):
    def available(cases):
        kept = (
            case for case in cases if DATA.exists() or not isinstance(case.data, str)
        )
        return options.select(kept)

    rows = (_row(case, options.seed, options.peers) for case in available(RACES))
    print_table("Proving the optimum, beside SCIP", rows)
    rows = (_row(case, options.seed, False) for case in available(SIZES))
    print_table("Proving the optimum at larger sizes", rows)


def _row(case, seed, with_scip):
    X, y = case.arrays(seed)
    start = perf_counter()
    result = case.model(X, y).solve(globally=True, time_limit=OURS)
    seconds, is_proved = perf_counter() - start, result.status == "converged"
    row = {"work": case, "dcmodel": duration(seconds), "gap": f"{result.gap:.1e}"}
    row["nodes"] = f"{result.bounds.trace[-1, 1]:,.0f}"
    text, met = f"{'aim: ' * case.is_aim}proved in {OURS} s", {"gap": is_proved}
    if with_scip:
        theirs, gap, value = _scip(case, X, y, result.x)
        over = "over " * (gap > 1e-4)
        row["SCIP"], row["its gap"] = over + duration(theirs), f"{min(gap, 1):.1e}"
        row["speed-up"] = over + ratio(theirs / seconds)
        met["agreement"] = value >= result.lower_bound - 1e-4 * abs(value)
        if theirs > 2:
            text, met["speed"] = "20x SCIP", theirs > 20 * seconds
    return row | {"target": target(text, **met)}


def _scip(case, X, y, optimum):
    """Return the time, the gap and the objective."""
    import pyscipopt as scip

    model, (n, m), big = scip.Model(), X.shape, 1.5 * np.abs(optimum).max()
    known = []  # the warm start

    def variable(value, lower=None, upper=None, kind="C"):
        known.append((model.addVar(lb=lower, ub=upper, vtype=kind), value))
        return known[-1][0]

    def affine(row, constant):
        value = variable(row @ optimum - constant)
        terms = (a * entry for a, entry in zip(row, w, strict=True) if a)
        model.addCons(value == scip.quicksum(terms) - constant)
        return value, known[-1][1]

    def above(expression, value):
        model.addCons((bound := variable(value + 1e-9, 0)) >= expression)
        return bound

    w = [variable(x, 0 if case.loss == "tracking" else -big, big) for x in optimum]
    if case.loss == "logistic":
        margins = (affine(-sign * row, 0) for row, sign in zip(X, y, strict=True))
        terms = [
            above(scip.log(1 + scip.exp(u)), np.logaddexp(0, v)) for u, v in margins
        ]
    elif case.loss == "quantile":
        terms = []
        for u, v in map(affine, X, y, strict=False):
            terms.append(above(u / 2, abs(v) / 2))
            model.addCons(terms[-1] >= -u / 2)
    else:
        R = np.linalg.qr(np.c_[X, y], "r")
        terms = [
            above(u * u / 2, v * v / 2)
            for u, v in map(affine, R[:, :m], R[:, m], strict=False)
        ]
    objective = scip.quicksum(terms) / n
    if case.loss == "tracking":
        model.addCons(scip.quicksum(w) == 1)
    if (
        case.sparsity == "mcp"
    ):  # |w| <= t + an excess that is free once t is at the knee
        knee = SHAPES["mcp"] * LAM
        for entry, x in zip(w, optimum, strict=True):
            t, is_far = (
                variable(min(abs(x), knee), 0, knee),
                variable(abs(x) > knee, 0, 1, "B"),
            )
            model.addCons(t >= knee * is_far)
            for sign in (1, -1):
                model.addCons(sign * entry <= t + max(big - knee, 0) * is_far)
            value = oracles.mcp(np.array([x]), LAM)
            objective += above(LAM * t - t * t / (2 * SHAPES["mcp"]), value)
    else:
        used = [variable(x != 0, 0, 1, "B") for x in optimum]
        for entry, is_used in zip(w, used, strict=True):
            for sign in (1, -1):
                model.addCons(sign * entry <= big * is_used)
        model.addCons(scip.quicksum(used) <= case.sparsity)
    model.setObjective(objective)
    start = model.createSol()
    for entry, value in known:
        start[entry] = float(value)
    model.hideOutput()
    assert model.checkSol(start, original=True)
    model.addSol(start)
    model.setParams({"limits/time": THEIRS, "limits/gap": 1e-4})
    began = perf_counter()
    model.optimize()
    return perf_counter() - began, model.getGap(), model.getObjVal()
