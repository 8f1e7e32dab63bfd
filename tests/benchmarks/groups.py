"""Penalties on groups: paths against R's grpreg, and rows against MultiTaskLasso.

Each group's columns are made orthonormal first, so that grpreg, which does that itself,
solves the same model. Objectives are computed here, and averaged over the path.
"""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from sklearn.linear_model import MultiTaskLasso

import dcmodel as dc

from . import r
from .ours import certified
from .problems import SHAPE, dense_design, response
from .table import duration, print_table, ratio, tally, target
from .timing import timed

_GRPREG = """
library(grpreg)
run <- best_time(function() grpreg(X, y, group, penalty = "gr{penalty}",
  family = "{family}", lambda = lams, gamma = a, eps = 1e-7, max.iter = 1e6))
time <- run$time
beta <- t(run$answer$beta)
"""


def folded(name, t, lam):
    a, t = SHAPE[name], np.minimum(t, SHAPE[name] * lam)
    if name == "mcp":
        return lam * t - t**2 / (2 * a)
    return lam * t - np.maximum(t - lam, 0) ** 2 / (2 * (a - 1))


@dataclass(frozen=True)
class GroupPath:
    """100 values down to `depth` times the largest; sizes cycle through `sizes`."""

    loss: str
    penalty: str
    n: int
    m: int
    sizes: tuple[int, ...]
    depth: float

    def __str__(self):
        sizes = ", ".join(map(str, self.sizes))
        return f"{self.loss} {self.penalty}, {self.n}x{self.m}, groups of {sizes}"

    @property
    def knee(self):
        """grpreg folds a logistic model's penalty four times as far out."""
        return 4.0 if self.loss == "logistic" else 1.0

    def build(self, seed):
        rng = np.random.default_rng(seed)
        X = dense_design(self.n, self.m, 0.5, rng)
        label = np.arange(self.m).repeat(np.resize(self.sizes, self.m))[: self.m]
        for group in range(label[-1] + 1):
            X[:, label == group] = np.linalg.qr(X[:, label == group])[0] * self.n**0.5
        strength = np.zeros(label[-1] + 1)
        strength[rng.choice(len(strength), 10, replace=False)] = np.geomspace(
            1, 0.2, 10
        )
        truth = (
            strength[label] * rng.standard_normal(self.m) / np.mean(self.sizes) ** 0.5
        )
        y = response(self.loss, X @ truth, 1.0, rng)
        y = (y + 1) / 2 if self.loss == "logistic" else y
        pull = np.bincount(label, ((y - y.mean()) @ X / self.n) ** 2) / np.bincount(
            label
        )
        return X, y, label, pull.max() ** 0.5 * np.geomspace(1, self.depth, 100)

    def ours(self, X, y, label, lams):
        w, b, lam = cp.Variable(self.m), cp.Variable(), cp.Parameter(nonneg=True)
        loss = getattr(dc, f"{self.loss}_loss")(X @ w + b, y)
        norms, roots = dc.group_norms(w, label) / self.knee, np.bincount(label) ** 0.5
        penalty = getattr(dc, self.penalty)(norms, lam * roots, SHAPE[self.penalty])
        path = dc.Model(loss, penalty, gamma=self.knee).path(lam, lams)
        return np.c_[path[b], path[w]], [step.certificate.verdict for step in path]

    def peer(self, X, y, label, lams):
        family = "binomial" if self.loss == "logistic" else "gaussian"
        code = _GRPREG.format(penalty=self.penalty.upper(), family=family)
        data = {"X": X, "y": y, "group": label + 1, "lams": lams}
        time, points = r.call(code, ["time", "beta"], a=SHAPE[self.penalty], **data)
        return time[0], points

    def objective(self, points, X, y, label, lams):
        u = points[:, 1:] @ X.T + points[:, :1]
        loss = np.logaddexp(0, u) - y * u if self.knee > 1 else (u - y) ** 2 / 2
        norms = np.sqrt([np.bincount(label, w[1:] ** 2) for w in points]) / self.knee
        lams = np.outer(lams[: len(points)], np.bincount(label) ** 0.5)
        return loss.mean(1) + self.knee * folded(self.penalty, norms, lams).sum(1)


@dataclass(frozen=True)
class MultiTask:
    """One fit with MCP on the rows. The peer fits the convex lasso, at its defaults."""

    n: int
    m: int
    tasks: int

    def __str__(self):
        return f"multi-task mcp, {self.n}x{self.m}x{self.tasks}"

    def build(self, seed):
        rng = np.random.default_rng(seed)
        X, W = dense_design(self.n, self.m, 0.5, rng), np.zeros((self.m, self.tasks))
        W[rng.choice(self.m, 20, replace=False)] = rng.standard_normal((20, self.tasks))
        Y = X @ W + rng.standard_normal((self.n, self.tasks))
        return X, Y, 0.1 * np.linalg.norm(X.T @ Y, axis=1).max() / self.n

    def ours(self, X, Y, lam):
        W = cp.Variable((self.m, self.tasks))
        loss = cp.sum_squares(X @ W - Y) / (2 * self.n)
        result = dc.Model(loss, dc.mcp(cp.norm(W, 2, axis=1), lam)).solve()
        return result[W], [result.certificate.verdict]

    def peer(self, X, Y, lam):
        time, fit = timed(MultiTaskLasso(lam, fit_intercept=False).fit, X, Y)
        return time, fit.coef_.T

    def objective(self, W, X, Y, lam):
        penalty = folded("mcp", np.linalg.norm(W, axis=1), lam).sum()
        return np.array([((X @ W - Y) ** 2).sum() / (2 * self.n) + penalty])


PATHS = [
    GroupPath("squared", "mcp", 1000, 5000, (10,), 0.17),
    GroupPath("squared", "scad", 1000, 5000, (10,), 0.1),
    GroupPath("squared", "mcp", 8000, 500, (5,), 0.02),
    GroupPath("squared", "scad", 2000, 2000, (1, 3, 8, 4), 0.05),
    GroupPath("logistic", "mcp", 1000, 5000, (10,), 0.33),
    GroupPath("logistic", "scad", 4000, 1000, (2, 5, 8), 0.05),
]
TASKS = [MultiTask(300, 1500, 12), MultiTask(2000, 4000, 30)]


def run(options):
    has_r = options.peers and r.rscript() is not None
    if options.peers and not has_r:
        print("\nRscript was not found, so grpreg is left out. Set RSCRIPT.")
    rows = (_row(case, options, has_r, 3, 8) for case in options.select(PATHS))
    print_table("Group paths of 100 values, against grpreg", rows)
    rows = (
        _row(case, options, options.peers, 0.5, 2) for case in options.select(TASKS)
    )
    print_table("Multi-task fits, against one MultiTaskLasso fit", rows)


def _row(case, options, with_peer, least, aim):
    data = case.build(options.seed)
    time, (points, verdicts) = timed(case.ours, *data)
    values = case.objective(points, *data)
    row = {"work": case, "dcmodel": duration(time), "verdict": tally(verdicts)}
    if not with_peer:
        return row | {"objective": f"{values.mean():.7f}"}
    peer_time, points = case.peer(*data)
    theirs = case.objective(points, *data)
    ours = values[: len(theirs)].mean()  # grpreg gives up on a saturated model
    return row | {
        "objective": f"{ours:.7f}",
        "peer": duration(peer_time),
        "its objective": f"{theirs.mean():.7f}",
        "speed-up": ratio(peer_time / time),
        "target (aim)": target(
            f"{least}x ({aim}x)",
            time=peer_time >= least * time,
            objective=ours <= theirs.mean() * (1 + 1e-6),
            certificate=certified(map(str, verdicts)),
        ),
    }
