"""The estimators: cross-validation against skglm, and a fit against the bare Model.

skglm gets the same folds and grid, and the same work: standardising inside each fold,
a warm-started path, the held-out errors, and a path on all the data.
"""

from dataclasses import replace

import numpy as np
from sklearn.model_selection import KFold

from dcmodel.estimators import DCRegressor, DCRegressorCV

from . import ours, peers
from .problems import DATA, SHAPE, Case, Problem, largest_lam, regression_data
from .table import duration, print_table, ratio, target
from .timing import timed

CASES = [Case("squared", penalty, 1000, 5000) for penalty in SHAPE]
FOLDS = KFold(5, shuffle=True, random_state=0)


def run(options):
    print_table("5-fold cross-validation over 100 values", _cv_rows(options))
    cases = options.select(CASES)
    rows = (_overhead(str(case), case.build(options.seed)) for case in cases)
    print_table("An estimator's fit against the bare Model's", rows)


def _cv_rows(options):
    for case in options.select(CASES):
        problem = replace(case, depth=0.05).build(options.seed)
        yield _cv_row(str(case), problem.X, problem.y, case.penalty, options)
    if DATA.is_dir():
        for label in options.select(f"riboflavin {penalty}" for penalty in SHAPE):
            name, penalty = label.split()
            yield _cv_row(label, *regression_data(name), penalty, options)


def _cv_row(label, X, y, penalty, options):
    time, fit = timed(DCRegressorCV(penalty, cv=FOLDS).fit, X, y, repeats=3, budget=5)
    row = {
        "work": label,
        "dcmodel": duration(time),
        "held-out MSE": f"{-2 * fit.cv_scores_[fit.best_index_].mean():.4g}",
        "certified": f"{fit.cv_certified_.sum()} of {fit.cv_certified_.size}",
    }
    if not options.peers:
        return row
    solve = peers.skglm
    lam = np.array([0.9 * largest_lam("squared", X, y)])
    solve(Problem(X, y, "squared", penalty, lam, SHAPE[penalty]), 1)  # Compiles.
    peer_time, errors = timed(_skglm_cv, X, y, penalty, fit.grid_, repeats=1)
    return row | {
        "skglm": duration(peer_time),
        "its held-out MSE": f"{errors.min():.4g}",
        "speed-up": ratio(peer_time / time),
        "target": target("5x", time=peer_time >= 5 * time),
    }


def _skglm_cv(X, y, penalty, lams):
    def path(rows):
        A, level = np.asfortranarray(X[rows]), y[rows].mean()
        mean, spread = A.mean(axis=0), A.std(axis=0)
        A -= mean
        A /= spread
        problem = Problem(A, y[rows] - level, "squared", penalty, lams, SHAPE[penalty])
        coefs = peers.skglm(problem, repeats=1)[1] / spread
        return coefs, level - coefs @ mean

    errors = []
    for train, test in FOLDS.split(X):
        coefs, intercepts = path(train)
        errors.append(np.mean((X[test] @ coefs.T + intercepts - y[test, None]) ** 2, 0))
    path(np.arange(len(y)))
    return np.mean(errors, axis=0)


def _overhead(label, problem):
    bare, *_ = ours.fit(problem, repeats=20)
    estimator = DCRegressor(problem.penalty, lam=problem.lams[0])
    time, _ = timed(estimator.fit, problem.X, problem.y, repeats=20)
    return {
        "work": label,
        "Model": duration(bare),
        "DCRegressor": duration(time),
        "ratio": f"{time / bare:.2f}x",
        "target": target("1.3x", time=time <= 1.3 * bare),
    }
