"""dcmodel alone on many kinds of model, slowest first, to show what to profile next.

A job that raises is listed at the top instead of ending the run.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import cvxpy as cp
import numpy as np

import dcmodel as dc

from . import problems
from .ours import declare_loss
from .problems import Case, Problem
from .table import duration, print_table
from .timing import timed

TIME_LIMIT = 10  # Seconds for each solve, so that one slow model hides no others.
PIECES = 1000
SMALL, LARGE = (100, 20), (400, 1500)

# Each is scaled so that its slope at zero is about lam.
PENALTIES = {
    "scad": dc.scad,
    "mcp": dc.mcp,
    "capped_l1": lambda x, lam: 0.5 * lam * dc.capped_l1(x, 0.5),
    "transformed_l1": lambda x, lam: lam / 2 * dc.transformed_l1(x, 1.0),
    "log": lambda x, lam: dc.log_penalty(x, lam / 2, 0.5),
    "l1_minus_l2": lambda x, lam: lam * dc.l1_minus_l2(x),
    "k_sparsity": lambda x, lam: lam * dc.k_sparsity(x, 5),
    "folded": lambda x, lam: dc.folded_concave(
        x, lambda t: -lam * np.expm1(-t), lambda t: lam * np.exp(-t)
    ),
}
STRUCTURED = {
    "fused mcp": lambda w, lam: dc.mcp(cp.diff(w), lam) + dc.mcp(w, lam / 2),
    "group scad": lambda w, lam: dc.scad(
        cp.norm(cp.reshape(w, (w.size // 5, 5), order="C"), axis=1), 1.5 * lam
    ),
    "mcp + ridge": lambda w, lam: dc.mcp(w, lam) + 0.05 * cp.sum_squares(w),
    "l1 - max": lambda w, lam: lam * (cp.norm1(w) - cp.max(np.eye(10, w.size) @ w)),
}
LOSSES = ("squared", "logistic", "huber", "poisson", "quantile", "hinge")
CONES = {
    "ball": lambda w: [cp.norm(w) <= 2],
    "ordered": lambda w: [cp.diff(w[:10]) >= 0],
}


@dataclass(frozen=True)
class Job:
    """A model to declare, and what to do with it.

    With ``budget``, the penalty at lam = 1 is held to that bound instead of added.
    """

    label: str
    build: Callable[[], Problem]
    action: str = "solve"
    budget: float | None = None
    cone: str | None = None

    def __str__(self):
        bound = None if self.budget is None else f"P <= {self.budget:g}"
        return ", ".join(
            filter(None, [f"{self.action}: {self.label}", self.cone, bound])
        )

    def declare(self, problem, w):
        loss = declare_loss(problem.loss, problem.X @ w, problem.y)
        constraints = problem.region.constraints(w)
        if self.cone:
            constraints += CONES[self.cone](w)
        penalty = (PENALTIES | STRUCTURED)[problem.penalty]
        if self.budget is None:
            return dc.Model(loss, penalty(w, problem.lams[0]), constraints)
        return dc.ConstrainedModel(loss, penalty(w, 1.0), self.budget, constraints)


def run(options):
    jobs = [job for size in (SMALL, LARGE) for job in _synthetic(size, options.seed)]
    if problems.DATA.exists():
        jobs += _public()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dc.ConvergenceWarning)  # The status says it.
        results = [(job, *_attempt(job)) for job in options.select(jobs)]
    results.sort(key=lambda result: -result[1])
    columns = dict.fromkeys(["time", "back end", "status", "verdict", "objective"], "")
    rows = (
        {"work": job, **columns, "time": duration(time), **cells}
        for job, time, cells in results
    )
    print_table("Many kinds of model, slowest first", rows)


def _synthetic(size, seed):
    def job(loss, penalty, region="free", **settings):
        depth = 0.1 if loss in ("squared", "poisson") else 0.35
        case = Case(loss, penalty, *size, region, depth=depth)
        return Job(str(case), partial(case.build, seed), **settings)

    # Every penalty meets every loss and every region, and every loss every region.
    regions = list(problems.REGIONS)
    for i, penalty in enumerate(PENALTIES):
        for j, loss in enumerate(LOSSES):
            yield job(loss, penalty, regions[(i + j) % len(regions)])
    for penalty in STRUCTURED:
        yield job("squared", penalty)
        yield job("logistic", penalty, "box")
        yield job("hinge", penalty)
    for cone in CONES:
        yield job("squared", "mcp", cone=cone)
    for loss, region in [
        ("squared", "free"),
        ("squared", "simplex"),
        ("logistic", "box"),
    ]:
        yield job(loss, "k_sparsity", region, budget=0)
    yield job("quantile", "k_sparsity", "sum", budget=0)
    for penalty in ("mcp", "capped_l1", "l1_minus_l2"):
        yield job("squared", penalty, budget=2)
    for penalty in ("mcp", "capped_l1", "l1_minus_l2", "k_sparsity"):
        for action in ("certify", "certify zero", "active_pieces at zero"):
            yield job("squared", penalty, action=action)
    yield job("quantile", "scad", "simplex", action="certify")
    yield job("squared", "k_sparsity", "simplex", action="certify", budget=0)


def _public():
    def regression(name, penalty, region):
        X, y = problems.regression_data(name)
        lams = np.array([0.15 * problems.largest_lam("squared", X, y)])
        region = problems.REGIONS[region](X.shape[1], None)
        return Problem(X, y, "squared", penalty, lams, None, region)

    def tracking(loss):
        X, y = problems.tracking_data("indtrack5")
        return Problem(X, y, loss, "k_sparsity", np.ones(1), None, problems.SIMPLEX)

    for name in ("eyedata", "riboflavin"):
        for penalty, region in [("mcp", "free"), ("scad", "nonneg"), ("log", "box")]:
            build = partial(regression, name, penalty, region)
            yield Job(f"{name}, {penalty}, {region}", build)
        build = partial(regression, name, "k_sparsity", "free")
        yield Job(f"{name}, k_sparsity", build, budget=0)
    for loss in ("squared", "quantile"):
        job = Job(f"indtrack5, {loss} k_sparsity, simplex", partial(tracking, loss))
        yield from (job, replace(job, budget=0))


def _attempt(job):
    problem = job.build()
    try:
        return _measure(job, problem)
    except Exception as error:
        message = f"**{type(error).__name__}**: {' '.join(str(error).split())[:100]}"
        return np.inf, {"time": "", "status": message}


def _measure(job, problem):
    w = cp.Variable(problem.X.shape[1])
    declare = partial(job.declare, problem, w)
    quickly = partial(timed, repeats=3, budget=0.2)
    if job.action == "solve":
        time, result = quickly(lambda: declare().solve(time_limit=TIME_LIMIT))
        return time, {
            "back end": result.backend,
            "status": result.status,
            "verdict": result.certificate.verdict,
            "objective": f"{result.objective:.7g}",
        }
    if job.action.endswith("zero"):
        point = np.zeros(w.size)
    else:
        point = declare().solve(time_limit=TIME_LIMIT)[w]
    if job.action.startswith("certify"):
        time, certificate = quickly(lambda: declare().certify(point))
        return time, {"status": certificate.method, "verdict": certificate.verdict}
    time, pieces = quickly(lambda: list(islice(declare().active_pieces(point), PIECES)))
    return time, {"status": f"{len(pieces)} listed"}
