"""The estimators that fit at one value of lam or k."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

from sklearn.utils import check_scalar

from dcmodel.estimators.base import Classifier, Linear, Regressor
from dcmodel.estimators.problem import problems


@dataclass(eq=False, repr=False, kw_only=True)
class Single(Linear):
    """Fits by `Model.solve`."""

    lam: float = 0.1
    k: int | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Minimise ℓ(Xw + b, y) + P(s∘w; λ) over w in W, and certify the answer.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            Nonnegative. A weight of 2 is the same as repeating the sample.

        Returns
        -------
        self
        """
        self._check_parameters("k")
        name, kind = ("k", Integral) if self._counts else ("lam", Real)
        level = check_scalar(getattr(self, name), name, kind, min_val=0)
        samples, options = self._samples(X, y, sample_weight), self._options()
        fits = [
            problem.solve(n_jobs=self.n_jobs, **options)
            for problem in problems(self, samples, level)
        ]
        self._finish(fits, samples)
        return self


@dataclass(eq=False, repr=False)
class DCRegressor(Regressor, Single):
    """Minimise ℓ(Xw + b, y) + P(s∘w; λ) + ridge·‖s∘w‖²/2 over w in W.

    ℓ is a mean over the samples, and s holds the columns' standard deviations.

    Parameters
    ----------
    penalty : str or callable, default "mcp"
        "scad", "mcp", "capped_l1", "transformed_l1", "log", "l1_minus_l2", "l1";
        "k_sparsity", for at most `k` nonzeros; or ``(w, lam) -> expression``, which
        is given s∘w.
    lam : float, default 0.1
        λ >= 0. "k_sparsity" does not use it.
    k : int, optional
        The most nonzeros, with "k_sparsity".
    a : float, optional
        The shape of "scad" (3.7), "mcp" (3), "capped_l1" (1) or "transformed_l1" (1).
    eps : float, default 0.1
        The shape of "log".
    ridge : float, default 0
    loss : str or callable, default "squared"
        "squared", "huber", "quantile", "poisson", or ``(pred, y) -> expression``,
        which is also given ``sample_weight=`` if `fit` is.
    delta : float, default 1.0
        The threshold of "huber", in the units of y.
    quantile : float, default 0.5
        The level of "quantile".
    constraints : callable, optional
        ``w -> list of cvxpy constraints``, in the data's units.
    fit_intercept : bool, default True
        If False, b = 0. It is never penalised.
    standardize : bool, default True
        If False, s = 1.
    restarts, tol, max_iter, solver
        As in `Model.solve`.
    random_state : int, numpy.random.RandomState or None, default 0
        The seed of `Model.solve`.
    n_jobs : int, optional
        Processes for the restarts, as in joblib.

    Attributes
    ----------
    coef_ : numpy.ndarray of shape (n_features,)
        w, in the data's units.
    intercept_ : float
    certificate_ : Certificate
    n_iter_ : int
        The points on the way to the answer, counting the start.
    n_features_in_, feature_names_in_
        As throughout scikit-learn.

    Examples
    --------
    >>> X, y = [[0, 1], [1, 0], [2, 0], [3, 1]], [1, 3, 5, 7]
    >>> DCRegressor("scad", lam=0.1).fit(X, y).coef_
    array([2., 0.])
    """


@dataclass(eq=False, repr=False)
class DCClassifier(Classifier, Single):
    """Minimise ℓ(Xw + b, ±1) + P(s∘w; λ) + ridge·‖s∘w‖²/2 over w in W.

    With more than two classes, each is fitted against the rest, under the same
    penalty and constraints.

    Parameters
    ----------
    loss : str or callable, default "logistic"
        "logistic", "hinge", or ``(pred, y) -> expression`` with y = ±1. Only
        "logistic" gives `predict_proba`.
    penalty, lam, k, a, eps, ridge, constraints, fit_intercept, standardize
        As in `DCRegressor`.
    restarts, tol, max_iter, solver, random_state, n_jobs
        As in `DCRegressor`.

    Attributes
    ----------
    classes_ : numpy.ndarray
    coef_ : numpy.ndarray of shape (1, n_features) or (n_classes, n_features)
    intercept_ : numpy.ndarray of shape (1,) or (n_classes,)
    certificates_ : tuple of Certificate
        One for each row of `coef_`.
    certificate_ : Certificate
        The weakest of them: it is `stationary` only if all are.
    n_iter_, n_features_in_, feature_names_in_
        As in `DCRegressor`.
    """
