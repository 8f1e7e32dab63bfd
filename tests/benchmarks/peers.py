"""Other solvers, set up to minimise exactly the objective of a `Problem`.

Each returns one point for each lam. They are imported on use, so ``--no-peers`` runs
without them.
"""

import cvxpy as cp
import numpy as np
from scipy import sparse

from .measures import PENALTY_SLOPE, residual
from .problems import largest_lam
from .timing import timed

RESIDUAL = 1e-7

CVXPY_LOSS = {
    "squared": lambda z, y: cp.sum_squares(z - y) / (2 * len(y)),
    "logistic": lambda z, y: cp.sum(cp.logistic(cp.multiply(-y, z))) / len(y),
    "quantile": lambda z, y: cp.norm1(z - y) / (2 * len(y)),
    "hinge": lambda z, y: cp.sum(cp.pos(1 - cp.multiply(y, z))) / len(y),
}
# h in penalty = lam * norm1(w) - h(w).
CVXPY_EXCESS = {
    "mcp": lambda w, lam, a: cp.sum(cp.huber(w, a * lam)) / (2 * a),
    "scad": lambda w, lam, a: (
        cp.sum(cp.huber(cp.pos(cp.abs(w) - lam), (a - 1) * lam)) / (2 * (a - 1))
    ),
}


def dccp(problem):
    """Time dccp from a small random start: it fails where h has zero gradient."""
    import dccp  # noqa: F401 (keeps the import out of the time)

    def solve():
        w, lam, convex = _convex_part(problem)
        start = 0.01 * np.random.default_rng(0).standard_normal(w.size)
        start[0] = 1.01 * lam  # SCAD's h is flat below lam.
        h = CVXPY_EXCESS[problem.penalty](w, lam, problem.a)
        return _run_dccp(w, start, convex, h, problem.region)[np.newaxis]

    return timed(solve)


def dccp_subset(X, y, k, region, starts=10):
    """Time dccp on the exact penalty for k nonzeros, and keep the best of its starts.

    Each answer is refitted on its k largest entries, which makes it feasible.
    """
    import dccp  # noqa: F401 (keeps the import out of the time)

    # dccp's tolerances are absolute, so it gets data in units of the response.
    X, y = X / y.std(), y / y.std()

    def descend(start, weight):
        w = cp.Variable(X.shape[1])
        loss = CVXPY_LOSS["squared"](X @ w, y)
        h = weight * cp.sum_largest(cp.abs(w), k)
        point = _run_dccp(w, start, loss + weight * cp.norm1(w), h, region)
        dropped = np.argsort(np.abs(point))[:-k]
        constraints = [*region.constraints(w), w[dropped] == 0]
        value = cp.Problem(cp.Minimize(loss), constraints).solve(solver="CLARABEL")
        point = w.value.copy()
        point[dropped] = 0
        return value, point

    def solve():
        points = np.random.default_rng(0).dirichlet(np.ones(X.shape[1]), starts)
        runs = map(descend, points, np.geomspace(0.01, 1, starts), strict=False)
        return min(runs, key=lambda run: run[0])[1]

    return timed(solve, repeats=1)


def _run_dccp(w, start, convex, h, region):
    import dccp

    t = cp.Variable()
    w.value = start
    t.value = h.value
    lifted = cp.Problem(cp.Minimize(convex - t), [t <= h, *region.constraints(w)])
    # With tau below 1, slack on t <= h pays and the first subproblem is unbounded.
    dccp.dccp(lifted, tau_ini=2, solver="CLARABEL")
    return w.value


def cvxpy_loop(problem):
    """Time plain DCA from zero, on a subproblem that cvxpy compiles once (DPP)."""

    def solve():
        w, lam, convex = _convex_part(problem)
        slope = cp.Parameter(w.size)
        objective = cp.Minimize(convex - slope @ w)
        subproblem = cp.Problem(objective, problem.region.constraints(w))
        point = np.zeros(w.size)
        for _ in range(100):
            kept = PENALTY_SLOPE[problem.penalty](np.abs(point), lam, problem.a)
            slope.value = np.sign(point) * (lam - kept)
            subproblem.solve(solver="CLARABEL", enforce_dpp=True)
            previous, point = point, w.value
            if np.abs(point - previous).max() <= 1e-4:
                break
        return point[np.newaxis]

    return timed(solve)


def _convex_part(problem):
    w, (lam,) = cp.Variable(problem.X.shape[1]), problem.lams
    loss = CVXPY_LOSS[problem.loss](problem.X @ w, problem.y)
    return w, lam, loss + lam * cp.norm1(w)


def pycasso(problem):
    """Time the faster of pycasso's two modes, tightened until it meets `RESIDUAL`."""
    from pycasso import Solver

    def solve(mode, precision):
        solver = Solver(
            problem.X,
            problem.y,
            lambdas=problem.lams,
            penalty=problem.penalty,
            gamma=problem.a,
            useintercept=False,
            standardize=False,
            type_gaussian=mode,
            prec=precision,
            max_ite=100_000,
        )
        solver.train()
        points = solver.coef()["beta"]
        if len(points) < len(problem.lams):
            raise RuntimeError(f"pycasso stopped after {len(points)} values of lam")
        return points

    def accurate(mode):
        for precision in (1e-14, 1e-15, 1e-16):
            time, points = timed(solve, mode, precision, repeats=3)
            if residual(problem, points) <= RESIDUAL:
                break
        return time, points

    return min(map(accurate, ("naive", "covariance")), key=lambda run: run[0])


def skglm_from_the_same_array(problem):
    """Time skglm with the change of layout that its estimators make on each fit."""
    return skglm(problem, prepared=False)


def skglm(problem, repeats=5, prepared=True):
    """Time skglm with warm starts, already compiled and given its preferred layout."""
    from skglm import datafits, penalties, solvers

    datafit = {"squared": datafits.Quadratic, "logistic": datafits.Logistic}[
        problem.loss
    ]
    penalty = {"mcp": penalties.MCPenalty, "scad": penalties.SCAD}[problem.penalty]
    # ProxNewton, the usual choice for a logistic loss, stalls on these penalties.
    solver = solvers.AndersonCD(tol=RESIDUAL, max_iter=1000, fit_intercept=False)
    layout = sparse.csc_matrix if sparse.issparse(problem.X) else np.asfortranarray
    given, y = layout(problem.X) if prepared else problem.X, problem.y

    def solve(lams):
        X = layout(given)
        w, fit, points = np.zeros(X.shape[1]), np.zeros(len(y)), []
        for lam in lams:
            w = solver.solve(X, y, datafit(), penalty(lam, problem.a), w, fit)[0]
            points.append(w.copy())
        return np.array(points)

    solve([0.9 * largest_lam(problem.loss, given, y)])  # Compiles the kernels.
    return timed(solve, problem.lams, repeats=repeats)


def abess(X, y, k, region):
    """Time abess on least squares with k nonzeros. The region must be all of space."""
    from abess import LinearRegression

    def solve():
        return LinearRegression(support_size=[k], fit_intercept=False).fit(X, y).coef_

    return timed(solve, repeats=1)
