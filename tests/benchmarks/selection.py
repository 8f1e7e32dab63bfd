"""Cross-validation with groups and for Cox's model, against cv.grpreg and cv.grpsurv.

Both sides get the same raw columns, the same five folds and the same 100 values, and
choose one. The chosen fits are then scored here, on fresh samples. The penalty bends in
the same place on both sides: grpreg's logistic penalty folds four times as far out.
"""

from dataclasses import dataclass

import numpy as np
from sklearn.model_selection import PredefinedSplit

import dcmodel as dc
from dcmodel.estimators import DCClassifierCV, DCRegressorCV, DCSurvivalCV

from . import r
from .problems import SHAPE, dense_design
from .table import duration, print_table, ratio, target
from .timing import timed

_CROSS_VALIDATE = """
library(grpreg)
run <- best_time(function() suppressWarnings({call}, group, penalty = "gr{penalty}",
  lambda = lams, gamma = a, fold = fold, eps = 1e-7, max.iter = 1e6)))
time <- run$time
beta <- coef(run$answer)
"""
_CALLS = {
    "squared": "cv.grpreg(X, y",
    "logistic": 'cv.grpreg(X, family = "binomial", y = y',
    "cox": "cv.grpsurv(X, y",
}
_ESTIMATORS = {
    "squared": DCRegressorCV,
    "logistic": DCClassifierCV,
    "cox": DCSurvivalCV,
}


@dataclass(frozen=True)
class Case:
    loss: str
    penalty: str
    n: int
    m: int
    size: int
    depth: float

    def __str__(self):
        return f"{self.loss} {self.penalty}, {self.n}x{self.m}, groups of {self.size}"

    def build(self, seed):
        """Twice n samples: the second half is for the score."""
        rng, n = np.random.default_rng(seed), 2 * self.n
        X, label = dense_design(n, self.m, 0.5, rng), np.arange(self.m) // self.size
        strength = np.zeros(label[-1] + 1)
        chosen = rng.choice(len(strength), min(8, len(strength) // 2), replace=False)
        strength[chosen] = np.geomspace(0.8, 0.3, len(chosen))
        u = X @ (strength[label] * rng.choice([-1, 1], self.m)) / self.size**0.5
        if self.loss == "cox":
            time, end = rng.exponential(np.exp(-u)), rng.exponential(3, n)
            y = np.rec.fromarrays([time < end, np.fmin(time, end)], names="event,time")
        elif self.loss == "logistic":
            y = u + rng.logistic(size=n) > 0
        else:
            y = u + rng.standard_normal(n)
        return X, y, label, np.arange(self.n) % 5

    def ours(self, X, y, label, fold):
        a = SHAPE[self.penalty] * (4 if self.loss == "logistic" else 1)
        options = {"feature_groups": label, "lam_min_ratio": self.depth}
        estimator = _ESTIMATORS[self.loss](self.penalty, a=a, **options)
        return estimator.set_params(cv=PredefinedSplit(fold)).fit(X, y)

    def peer(self, X, y, label, fold, lams):
        y = np.c_[y["time"], y["event"]] if self.loss == "cox" else y
        code = _CROSS_VALIDATE.format(
            call=_CALLS[self.loss], penalty=self.penalty.upper()
        )
        data = {"X": X, "y": y, "group": label + 1, "fold": fold + 1, "lams": lams}
        time, beta = r.call(code, ["time", "beta"], a=SHAPE[self.penalty], **data)
        return time[0], beta[-self.m :], beta[: -self.m].sum()

    def fresh_loss(self, X, y, coef, intercept):
        u = X @ np.ravel(coef) + intercept
        data = (y["time"], y["event"]) if self.loss == "cox" else (y,)
        return f"{getattr(dc, f'{self.loss}_loss')(u, *data).value:.4f}"


CASES = [
    Case("squared", "mcp", 1000, 5000, 10, 0.15),
    Case("squared", "scad", 5000, 500, 5, 0.02),
    Case("squared", "mcp", 200, 24, 3, 0.001),
    Case("logistic", "mcp", 1000, 2000, 5, 0.25),
    Case("cox", "mcp", 500, 2000, 1, 0.3),
    Case("cox", "scad", 2000, 500, 5, 0.12),
    Case("cox", "mcp", 200, 24, 3, 0.001),
]


def run(options):
    has_r = options.peers and r.rscript() is not None
    if options.peers and not has_r:
        print("\nRscript was not found, so grpreg is left out. Set RSCRIPT.")
    rows = (_row(case, options.seed, has_r) for case in options.select(CASES))
    print_table("5-fold cross-validation, against cv.grpreg and cv.grpsurv", rows)


def _row(case, seed, with_peer):
    X, y, *rest = case.build(seed)
    data, fresh = (X[: case.n].copy(), y[: case.n], *rest), (X[case.n :], y[case.n :])
    time, fit = timed(case.ours, *data, repeats=3)
    row = {
        "work": case,
        "dcmodel": duration(time),
        "certified": f"{fit.certified_.sum()} of {len(fit.grid_)}",
        "fresh loss": case.fresh_loss(*fresh, fit.coef_, fit.intercept_),
    }
    if not with_peer:
        return row
    peer_time, *chosen = case.peer(*data, fit.grid_)
    return row | {
        "grpreg": duration(peer_time),
        "its fresh loss": case.fresh_loss(*fresh, *chosen),
        "speed-up": ratio(peer_time / time),
        "target": target(
            "2x", time=peer_time >= 2 * time, certificate=fit.certified_.all()
        ),
    }
