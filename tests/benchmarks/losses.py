"""Losses that are no sum over samples, and penalties on jumps, against specialists.

dcmodel's times include the declaration and the certificate. But for grpsurv, each peer
solves the convex problem once, so the two objectives are not compared.
"""

import warnings
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from sklearn.covariance import graphical_lasso
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

import dcmodel as dc

from . import r
from .groups import folded
from .ours import certified
from .problems import SHAPE, dense_design
from .table import duration, print_table, ratio, tally, target
from .timing import timed

_GRPSURV = """
library(grpreg)
run <- best_time(function() grpsurv(X, cbind(time, event), penalty = "grMCP",
  lambda = lams, gamma = a, eps = 1e-7, max.iter = 1e6))
seconds <- run$time
beta <- t(run$answer$beta)
"""


@dataclass(frozen=True)
class CoxPath:
    """100 values down to `depth` times the largest, with no tied times."""

    n: int
    m: int
    depth: float

    goal = "grpsurv", 2, 8

    def __str__(self):
        return f"Cox mcp path, {self.n}x{self.m}, down to {self.depth}"

    def build(self, seed):
        rng = np.random.default_rng(seed)
        X, w = scale(dense_design(self.n, self.m, 0.5, rng)), np.zeros(self.m)
        w[rng.choice(self.m, 10, replace=False)] = np.geomspace(1, 0.2, 10)
        failure, censoring = rng.exponential(np.exp(-X @ w)), rng.exponential(3, self.n)
        order = np.argsort(time := np.minimum(failure, censoring))
        X, time, event = X[order], time[order], (failure < censoring)[order]
        residual = event - np.cumsum(event / np.arange(self.n, 0, -1))
        largest = np.abs(residual @ X).max() / self.n
        return X, time, event, largest * np.geomspace(1, self.depth, 100)

    def ours(self, X, time, event, lams):
        w, lam = cp.Variable(self.m), cp.Parameter(nonneg=True)
        loss = dc.cox_loss(X @ w, time, event)
        path = dc.Model(loss, dc.mcp(w, lam, SHAPE["mcp"])).path(lam, lams)
        return path[w], [step.certificate.verdict for step in path]

    def peer(self, X, time, event, lams):
        data = {"X": X, "time": time, "event": event, "lams": lams, "a": SHAPE["mcp"]}
        seconds, points = r.call(_GRPSURV, ["seconds", "beta"], **data)
        return seconds[0], points

    def objective(self, points, X, time, event, lams):
        u = points @ X.T
        risks = np.logaddexp.accumulate(u[:, ::-1], axis=1)[:, ::-1]
        penalty = folded("mcp", np.abs(points), lams[: len(points), None]).sum(axis=1)
        return (risks - u) @ event / self.n + penalty


@dataclass(frozen=True)
class Digits:
    """MCP on the rows of W. The peer's l1 weight selects about as many pixels."""

    lam: float
    a: float

    goal = "saga, l1", 2, 10

    def __str__(self):
        return f"multinomial mcp on rows, digits, lam={self.lam}, a={self.a}"

    def build(self, seed):
        X, y = load_digits(return_X_y=True)
        return scale(X), y

    def ours(self, X, y):
        W, b = cp.Variable((64, 10)), cp.Variable((1, 10))
        penalty = dc.mcp(cp.norm(W, 2, axis=1), self.lam, self.a)
        return _solved(dc.multinomial_loss(X @ W + b, y), penalty)

    def peer(self, X, y):
        alpha = self.lam / 10**0.5 * len(y)
        saga = LogisticRegression(
            alpha=alpha, l1_ratio=1, solver="saga", max_iter=10_000
        )
        return timed(saga.fit, X, y)[0], None


@dataclass(frozen=True)
class Graphical:
    """SCAD off the diagonal of a sparse precision matrix, from 4p samples."""

    p: int
    lam: float

    goal = "graphical_lasso", 0.1, 0.5

    def __str__(self):
        return f"graphical scad, {self.p} variables, lam={self.lam}"

    def build(self, seed):
        rng, p = np.random.default_rng(seed), self.p
        links = np.triu(rng.choice([-1, 1], (p, p)) * (rng.random((p, p)) < 3 / p), 1)
        links = links + links.T
        precision = links + (0.5 - np.linalg.eigvalsh(links)[0]) * np.eye(p)
        root = np.linalg.cholesky(np.linalg.inv(precision))
        return (np.corrcoef(root @ rng.standard_normal((p, 4 * p))),)

    def ours(self, S):
        precision = cp.Variable(S.shape, PSD=True)
        loss = cp.trace(S @ precision) - cp.log_det(precision)
        return _solved(loss, dc.scad(precision, self.lam * (1 - np.eye(self.p))))

    def peer(self, S):
        with warnings.catch_warnings(action="ignore"):
            return timed(graphical_lasso, S, self.lam)[0], None


@dataclass(frozen=True)
class Signal:
    """MCP on the jumps of a noisy signal of 50 levels, or of an image of two shapes."""

    shape: tuple[int, ...]
    lam: float

    @property
    def goal(self):
        return "Clarabel, convex", *((1, 10) if len(self.shape) == 1 else (0.25, 1))

    def __str__(self):
        kind = "change points" if len(self.shape) == 1 else "image"
        return f"{kind}, {'x'.join(map(str, self.shape))}"

    def build(self, seed):
        rng = np.random.default_rng(seed)
        if len(self.shape) == 1:
            clean = (
                2 * rng.standard_normal(50)[np.sort(rng.integers(0, 50, self.shape))]
            )
        else:
            i, j = np.indices(self.shape) / self.shape[0]
            clean = 2.0 * ((i - 0.4) ** 2 + (j - 0.5) ** 2 < 0.07) + (i + j > 1.2)
        return (clean + 0.3 * rng.standard_normal(self.shape),)

    def _parts(self, y):
        x = cp.Variable(y.shape)
        return cp.sum_squares(x - y) / 2, [cp.diff(x, axis=k) for k in range(y.ndim)]

    def ours(self, y):
        loss, jumps = self._parts(y)
        return _solved(loss, sum(dc.mcp(jump, self.lam) for jump in jumps))

    def peer(self, y):
        def solve():
            loss, jumps = self._parts(y)
            variation = sum(cp.sum(cp.abs(jump)) for jump in jumps)
            cp.Problem(cp.Minimize(loss + self.lam * variation)).solve(cp.CLARABEL)

        return timed(solve)[0], None


def _solved(loss, penalty):
    result = dc.Model(loss, penalty).solve()
    return result.objective, [result.certificate.verdict]


CASES = [
    CoxPath(500, 2000, 0.25),
    CoxPath(500, 2000, 0.2),  # which ends nearly saturated
    CoxPath(2000, 5000, 0.12),
    Digits(0.1, 30),
    Digits(0.03, 300),
    Graphical(100, 0.1),
    Graphical(100, 0.2),
    Signal((100_000,), 3.0),
    Signal((100, 100), 0.4),
]
GROWTH = [
    (CoxPath(500, 500, 0.2), CoxPath(5000, 500, 0.2)),
    (Graphical(95, 0.2), Graphical(300, 0.2)),
    (Signal((100_000,), 3.0), Signal((1_000_000,), 3.0)),
    (Signal((100, 100), 0.4), Signal((316, 316), 0.4)),
]


def run(options):
    rows = (_row(case, options) for case in options.select(CASES))
    print_table("Cox, multinomial, graphical and fused models", rows)
    rows = (
        _growth(*pair, options)
        for pair in GROWTH
        if options.select([f"growth {pair[0]}"])
    )
    print_table("Ten times the entries", rows)


def _row(case, options):
    data, (peer, least, aim) = case.build(options.seed), case.goal
    time, (answer, verdicts) = timed(case.ours, *data)
    is_path = isinstance(case, CoxPath)
    values = case.objective(answer, *data) if is_path else np.array([answer])
    row = {"work": case, "dcmodel": duration(time), "verdict": tally(verdicts)}
    row["objective"] = f"{values.mean():.7g}"
    row |= dict.fromkeys(["peer", "its objective", "speed-up", "target (aim)"], "")
    if not options.peers or (is_path and r.rscript() is None):
        return row
    peer_time, points = case.peer(*data)
    holds = {"time": peer_time >= least * time}
    holds["certificate"] = certified(map(str, verdicts))
    if is_path:
        theirs = case.objective(points, *data)
        row["its objective"] = f"{theirs.mean():.7g}"
        holds["objective"] = values[: len(theirs)].mean() <= theirs.mean() * (1 + 1e-6)
    return row | {
        "peer": f"{peer}: {duration(peer_time)}",
        "speed-up": ratio(peer_time / time),
        "target (aim)": target(f"{least}x ({aim}x)", **holds),
    }


def _growth(small, large, options):
    (first, _), (second, (_, verdicts)) = (
        timed(case.ours, *case.build(options.seed)) for case in (small, large)
    )
    return {
        "from": f"{small}: {duration(first)}",
        "to": f"{large}: {duration(second)}",
        "verdict": tally(verdicts),
        "times as long": ratio(second / first),
    }
