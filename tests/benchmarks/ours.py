"""dcmodel as a user calls it: declaration, default solve and certificate."""

import cvxpy as cp
import numpy as np

import dcmodel as dc

from .timing import timed


def declare_loss(name, prediction, y):
    return getattr(dc, f"{name}_loss")(prediction, y)


def fit(problem, repeats=5):
    """Return the time, and a point and a verdict for each lam."""
    work = _solve if len(problem.lams) == 1 else _path
    time, (points, results) = timed(work, problem, repeats=repeats)
    return time, points, [str(result.certificate.verdict) for result in results]


def _solve(problem):
    w, model = _declare(problem, problem.lams[0])
    result = model.solve()
    return result[w][np.newaxis], [result]


def _path(problem):
    lam = cp.Parameter(nonneg=True)
    w, model = _declare(problem, lam)
    path = model.path(lam, problem.lams)
    return path[w], path.results


def _declare(problem, lam):
    w = cp.Variable(problem.X.shape[1])
    loss = declare_loss(problem.loss, problem.X @ w, problem.y)
    constraints = problem.region.constraints(w)
    if problem.penalty == "capped_l1":
        return w, dc.Model(loss, dc.capped_l1(w, problem.a), constraints, gamma=lam)
    penalty = getattr(dc, problem.penalty)(w, lam, problem.a)
    return w, dc.Model(loss, penalty, constraints)


def best_subset(X, y, k, region):
    """Return the time, point and verdict of least squares with at most k nonzeros."""

    def solve():
        w = cp.Variable(X.shape[1])
        loss, penalty = dc.squared_loss(X @ w, y), dc.k_sparsity(w, k)
        result = dc.ConstrainedModel(loss, penalty, 0, region.constraints(w)).solve()
        return result[w], str(result.certificate.verdict)

    time, (point, verdict) = timed(solve, repeats=1)
    return time, point, verdict


def certified(verdicts):
    return set(verdicts) == {"stationary"}
