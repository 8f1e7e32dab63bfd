"""The estimators that fit at one value of lam or k."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

from sklearn.utils import check_scalar

from dcmodel.estimators.base import Linear
from dcmodel.estimators.problem import problems
from dcmodel.estimators.survival import Survival
from dcmodel.estimators.targets import Classifier, Regressor


@dataclass(eq=False, repr=False, kw_only=True)
class Single(Linear):
    """Fits by `Model.solve`."""

    lam: float = 0.1
    k: int | None = None

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None
    ) -> Self:
        """Minimise ℓ(Xw + b, y) + P(s∘w; λ) over w in W, and certify the answer.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            Nonnegative. A weight of 2 is the same as repeating the sample.
        offset : array-like of shape (n_samples,), optional
            Added to Xw + b. With more than two classes, it has a column for each.

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight, offset, None)

    def _fit(self, *data: Any) -> Self:
        self._check_parameters("k")
        name, kind = ("k", Integral) if self._counts else ("lam", Real)
        level = check_scalar(getattr(self, name), name, kind, min_val=0)
        with self._all_or_nothing():
            (samples, groups), options = self._samples(*data), self._options()
            fits = [
                problem.solve(n_jobs=self.n_jobs, **options)
                for problem in problems(self, samples, groups, level)
            ]
            self._finish(fits, samples, groups)
        return self

    def _facts(self) -> list[tuple[str, str]]:
        return [("k", f"{self.k}") if self._counts else ("lam", f"{self.lam:.4g}")]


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
    feature_groups : list or dict, optional
        Columns that enter together: a label for each column, or the columns of each
        group, by name or by place. A group's penalty is p(‖X_g w_g‖/√n; λ√size), on
        centred columns. A categorical or string column of a frame is one group.
    penalty_factor : array-like or dict, optional
        Multiplies λ for each column or group. 0 leaves it unpenalised, and infinity
        leaves it out. A dict names only those whose factor is not 1.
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
    restarts, globally, tol, max_iter, solver
        As in `Model.solve`.
    random_state : int, numpy.random.RandomState or None, default 0
        The seed of `Model.solve`.
    n_jobs : int, optional
        Processes for the restarts, as in joblib.

    Attributes
    ----------
    coef_ : numpy.ndarray of shape (n_features,)
        w, in the data's units. A categorical column has an entry for each dummy.
    coef_names_ : list of str
    support_ : numpy.ndarray of shape (n_features,)
        Whether the fit uses each column of X.
    intercept_ : float
    certificate_ : Certificate
    gap_ : float or None
        With `globally=True`, the proved relative gap to the global optimum.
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

    With more than two classes, each is fitted against the rest under the same penalty
    and constraints, unless the loss is "multinomial".

    Parameters
    ----------
    loss : str or callable, default "logistic"
        "logistic", "multinomial", "hinge", or ``(pred, y) -> expression`` with y = ±1.
        The first two give `predict_proba`. Under "multinomial", w has a column for
        each class, and a feature enters for all of them together.
    class_weight : dict or "balanced", optional
        Multiplies each sample's weight, as throughout scikit-learn.
    penalty, lam, k, a, eps, ridge, constraints, fit_intercept, standardize
        As in `DCRegressor`.
    feature_groups, penalty_factor
        As in `DCRegressor`.
    restarts, globally, tol, max_iter, solver, random_state, n_jobs
        As in `DCRegressor`.

    Attributes
    ----------
    classes_ : numpy.ndarray
    coef_ : numpy.ndarray of shape (1, n_features) or (n_classes, n_features)
    intercept_ : numpy.ndarray of shape (1,) or (n_classes,)
    certificates_ : tuple of Certificate
        One for each class that is fitted against the rest; or else one.
    certificate_ : Certificate
        The weakest of them: it is `stationary` only if all are.
    coef_names_, support_, n_iter_, n_features_in_, feature_names_in_
        As in `DCRegressor`.
    """


@dataclass(eq=False, repr=False)
class DCSurvival(Survival, Single):
    """Minimise Cox's ℓ(Xw) + P(s∘w; λ) + ridge·‖s∘w‖²/2 over w in W.

    ℓ is minus the log partial likelihood, over the number of samples.

    Parameters
    ----------
    ties : {"efron", "breslow"}, default "efron"
        The approximation for events at one time.
    penalty, lam, k, a, eps, ridge, feature_groups, penalty_factor, constraints
        As in `DCRegressor`.
    standardize, restarts, globally, tol, max_iter, solver, random_state, n_jobs
        As in `DCRegressor`.

    Attributes
    ----------
    coef_ : numpy.ndarray of shape (n_features,)
        The logarithms of the hazard ratios.
    event_times_ : numpy.ndarray of shape (n_times,)
    strata_ : numpy.ndarray or None
        The labels of the strata, in order.
    baseline_cumulative_hazard_ : numpy.ndarray
        Of shape (n_times,), or (n_strata, n_times).
    coef_names_, support_, certificate_, n_iter_, n_features_in_, feature_names_in_
        As in `DCRegressor`.
    """

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        strata: Any = None,
    ) -> Self:
        """Fit the coefficients, certify them, and estimate the baseline hazard.

        Parameters
        ----------
        X, sample_weight, offset
            As in `DCRegressor.fit`.
        y : structured array or frame of shape (n_samples,)
            The fields (event, time), as in scikit-survival.
        strata : array-like of shape (n_samples,), optional
            Labels; each stratum has its own baseline hazard. They may instead be a
            third field of y, named "stratum".

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight, offset, strata)
