"""How often the default search finds the global optimum.

Tune the search with a nonzero ``--seed``, whose designs are all different from those
of seed 0, and report seed 0.
"""

import json
from dataclasses import replace
from functools import partial

import numpy as np

from .. import oracles
from . import measures, ours, peers
from .problems import (
    DATA,
    SHAPE,
    SIMPLEX,
    Polyhedron,
    Problem,
    largest_lam,
    regression_data,
    tracking_data,
)
from .table import duration, print_table, tally, target

DESIGNS = 100


def run(options):
    studies = {"best subset, 40x24, rho 0.8, K 5": _best_subset}
    for penalty in ("mcp", "scad", "capped_l1"):
        studies[f"small {penalty}, 20x6, rho 0.8"] = partial(_small, penalty)
    if DATA.exists():
        studies["prostate, each lam alone"] = partial(_prostate, as_path=False)
        studies["prostate, as paths"] = partial(_prostate, as_path=True)
        studies["indtrack1, K 1 to 10"] = _indtrack1
        studies["indtrack5, K 10"] = _indtrack5
    rows = (
        {"work": label if i == 0 else "", **row}
        for label in options.select(studies)
        for i, row in enumerate(studies[label](options))
    )
    print_table("Search: time for each solve, and distance from the optimum", rows)


def _seeds(options):
    return range(DESIGNS * options.seed, DESIGNS * (options.seed + 1))


def _best_subset(options):
    draw = partial(oracles.correlated_regression, n=40, m=24, k=5)
    problems = [(*draw(seed), 5, Polyhedron()) for seed in _seeds(options)]
    optima = [oracles.best_subset(X, y, k)[0] for X, y, k, _ in problems]
    times, values, verdicts = _subsets(ours.best_subset, problems)
    goal = target(
        "95 optimal, under 0.2 s each",
        optima=_hits(values, optima) >= 95,
        time=max(times) < 0.2,
        certificate=ours.certified(verdicts),
    )
    yield _row("dcmodel", times, values, optima, verdicts, goal)
    if options.peers:
        yield _row("abess", *_subsets(peers.abess, problems), optima)


def _indtrack1(options):
    X, y = tracking_data("indtrack1")
    known = json.loads((DATA / "indtrack1_optima.json").read_text())["optima"]
    problems = [(X, y, optimum["K"], SIMPLEX) for optimum in known]
    optima = [optimum["mse"] / 2 for optimum in known]
    times, values, verdicts = _subsets(ours.best_subset, problems)
    goal = target(
        "all optimal",
        optima=_hits(values, optima) == len(optima),
        certificate=ours.certified(verdicts),
    )
    yield _row("dcmodel", times, values, optima, verdicts, goal)
    if options.peers:
        yield _row("dccp, best of 10", *_subsets(peers.dccp_subset, problems), optima)


def _indtrack5(options):
    problems = [(*tracking_data("indtrack5"), 10, SIMPLEX)]
    times, values, verdicts = _subsets(ours.best_subset, problems)
    text, met = "under 10 s", {"time": times[0] < 10}
    if options.peers:
        rival = _subsets(peers.dccp_subset, problems)
        text += ", no worse than dccp"
        met["objective"] = not measures.is_lower(rival[1][0], values[0])
    goal = target(text, **met, certificate=ours.certified(verdicts))
    yield _row("dcmodel", times, values, None, verdicts, goal)
    if options.peers:
        yield _row("dccp, best of 10", *rival, None)


def _subsets(solver, problems):
    """Return the times, the losses (infinite if infeasible) and any verdicts."""
    times, points, *verdicts = zip(*(solver(*p) for p in problems), strict=True)
    values = [
        np.mean((X @ w - y) ** 2) / 2
        if np.count_nonzero(w) <= k and measures.violation(region, w) <= measures.NEAR
        else np.inf
        for (X, y, k, region), w in zip(problems, points, strict=True)
    ]
    return times, values, *verdicts


def _small(penalty, options):
    problems, optima = [], []
    depths = np.geomspace(0.03, 0.5, DESIGNS)
    for seed, depth in zip(_seeds(options), depths, strict=True):
        X, y = oracles.correlated_regression(seed, n=20, m=6, k=3)
        lam = depth * largest_lam("squared", X, y)
        if penalty == "capped_l1":
            # The same slope at zero and the same height as MCP.
            a = 1.5 * lam
            lam *= a
            optimum = oracles.global_minimum(
                X / np.sqrt(lam), y / np.sqrt(lam), oracles.capped_l1, a=a
            )
            optima.append(lam * optimum[0])
        else:
            a, formula = SHAPE[penalty], getattr(oracles, penalty)
            optima.append(oracles.global_minimum(X, y, formula, lam=lam, a=a)[0])
        problems.append(Problem(X, y, "squared", penalty, np.array([lam]), a))
    return _penalised(problems, optima, 0.95, options.peers and penalty != "capped_l1")


def _prostate(options, as_path):
    X, y = regression_data("prostate_std")
    paths = json.loads((DATA / "prostate_paths.json").read_text())["paths"]
    problems = [
        Problem(
            X, y, "squared", p["penalty"].lower(), np.array(p["lambda"]), p["gamma"]
        )
        for p in paths
    ]
    if not as_path:
        problems = [replace(p, lams=lam) for p in problems for lam in p.lams[:, None]]
    optima = np.concatenate([path["global_objective"] for path in paths])
    return _penalised(problems, optima, 1, options.peers)


def _penalised(problems, optima, share, with_skglm):
    times, values, residual, verdicts = _fits(ours.fit, problems)
    text = f"{share:.0%} optimal"
    met = {"optima": _hits(values, optima) / len(optima) >= share}
    if with_skglm:
        rival_times, rival_values, rival_residual = _fits(peers.skglm, problems)
        text += ", mean no worse than skglm"
        met["objective"] = not measures.is_lower(rival_values.mean(), values.mean())
    goal = target(text, **met, certificate=ours.certified(verdicts))
    yield _row("dcmodel", times, values, optima, verdicts, goal, residual)
    if with_skglm:
        yield _row("skglm", rival_times, rival_values, optima, residual=rival_residual)


def _fits(solver, problems):
    """Return the times, the objectives, the largest residual and any verdicts."""
    runs = [solver(problem, repeats=1) for problem in problems]
    times, points, *verdicts = zip(*runs, strict=True)
    values = np.concatenate(
        list(map(measures.objectives, problems, points, strict=False))
    )
    residual = max(map(measures.residual, problems, points, strict=False))
    return times, values, residual, *map(np.concatenate, verdicts)


def _hits(values, optima):
    return np.count_nonzero(~measures.is_lower(np.array(optima), np.array(values)))


def _row(solver, times, values, optima, verdicts=(), goal="", residual=None):
    known = optima is not None
    return {
        "solver": solver,
        "median time": duration(np.median(times)),
        "longest": duration(max(times)),
        "mean objective": f"{np.mean(values):.7g}",
        "optimal": f"{_hits(values, optima)} of {len(optima)}" if known else "",
        "worst gap": f"{np.divide(values, optima).max() - 1:z.2%}" if known else "",
        "residual": "" if residual is None else f"{residual:.1e}",
        "verdict": tally(verdicts),
        "target": goal,
    }
