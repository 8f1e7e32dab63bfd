"""The losses that are likelihoods: their values, and their Fisher information.

Each method is given the linear predictor u, the target y, and how many samples each
row counts for. All of the results are sums over the samples, and not means.
"""

from typing import Any

import numpy as np
from scipy.special import expit, gammaln, log_expit, log_softmax, softmax

from dcmodel.arrays import Array, Matrix, dense, scale_rows
from dcmodel.terms.cox import Risks, RiskSets

SURE = np.log(1e5)  # log-odds past this are taken for certainty


class Likelihood:
    """Independent samples, each with a slope and a curvature in its predictor."""

    has_scale = False  # a variance, which is estimated besides the coefficients
    ratio: str | None = None  # what exp(coefficient) is called

    def value(self, u: Array, y: Array, counts: Array) -> float:
        """The log-likelihood."""
        raise NotImplementedError

    def size(self, y: Array, counts: Array) -> float:
        """The n of BIC."""
        return counts.sum()

    def derivatives(
        self, X: Matrix, u: Array, y: Array, counts: Array
    ) -> tuple[Array, Array]:
        """The loss's gradient and Hessian in the coefficients of X, in C order."""
        slope, curvature = self._terms(u, y)
        return X.T @ (counts * slope), _gram(X, counts * curvature)

    def _terms(self, u: Array, y: Array) -> tuple[Array, Any]:
        raise NotImplementedError


class Gaussian(Likelihood):
    has_scale = True

    def value(self, u: Array, y: Array, counts: Array) -> float:
        n = counts.sum()
        # Below rounding error, one exact fit is no better than another.
        squares = max(counts @ (u - y) ** 2, 1e-24 * counts @ y**2, 1e-300)
        return -n / 2 * (np.log(2 * np.pi * squares / n) + 1)

    def _terms(self, u: Array, y: Array) -> tuple[Array, Any]:
        return u - y, 1.0


class Poisson(Likelihood):
    ratio = "rate ratio"

    def value(self, u: Array, y: Array, counts: Array) -> float:
        return counts @ (y * u - np.exp(u) - gammaln(y + 1))

    def _terms(self, u: Array, y: Array) -> tuple[Array, Any]:
        return np.exp(u) - y, np.exp(u)


class Logistic(Likelihood):
    """y is ±1."""

    ratio = "odds ratio"

    def value(self, u: Array, y: Array, counts: Array) -> float:
        return counts @ log_expit(y * u)

    def _terms(self, u: Array, y: Array) -> tuple[Array, Any]:
        return -y * expit(-y * u), expit(u) * expit(-u)


class Multinomial(Likelihood):
    """u has a column for each class, and y marks the true one."""

    def value(self, u: Array, y: Array, counts: Array) -> float:
        return counts @ log_softmax(u, axis=1)[y]

    def derivatives(
        self, X: Matrix, u: Array, y: Array, counts: Array
    ) -> tuple[Array, Array]:
        chance, classes = softmax(u, axis=1), u.shape[1]
        hessian = np.empty((X.shape[1], classes) * 2)
        for a, b in zip(*np.triu_indices(classes), strict=True):
            curvature = counts * chance[:, a] * ((a == b) - chance[:, b])
            hessian[:, a, :, b] = hessian[:, b, :, a] = _gram(X, curvature)
        gradient = (X.T @ (counts[:, None] * (chance - y))).ravel()
        return gradient, hessian.reshape(len(gradient), len(gradient))


class Cox(Likelihood):
    """The partial likelihood. y has the fields event, time and stratum."""

    ratio = "hazard ratio"

    def __init__(self, ties: str) -> None:
        self.ties = ties

    def risk_sets(self, y: Array, counts: Array) -> RiskSets:
        efron = self.ties == "efron"
        return RiskSets(y["time"], y["event"], y["stratum"], counts, efron)

    def value(self, u: Array, y: Array, counts: Array) -> float:
        return self.values(u[None], y, counts)[0]

    def values(self, rows: Array, y: Array, counts: Array) -> Array:
        """`value` at each row, with one sort."""
        sets = self.risk_sets(y, counts)
        return -counts.sum() * np.array([Risks(sets, u).value for u in rows])

    def size(self, y: Array, counts: Array) -> float:
        return counts @ y["event"]

    def derivatives(
        self, X: Matrix, u: Array, y: Array, counts: Array
    ) -> tuple[Array, Array]:
        risks, X, n = Risks(self.risk_sets(y, counts), u), dense(X), counts.sum()
        return n * (risks.expected - risks.observed) @ X, n * risks.curved(X.T) @ X


def _gram(X: Matrix, weights: Array) -> Array:
    return dense(X.T @ scale_rows(weights, X))
