"""The estimators that choose lam or k by cross-validation."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils import assert_all_finite
from sklearn.utils.parallel import Parallel, delayed

import dcmodel as dc
from dcmodel.estimators.base import Classifier, Linear, Regressor
from dcmodel.estimators.folds import fit_path, score_fold
from dcmodel.estimators.grids import choose, k_grid, lam_grid
from dcmodel.estimators.problem import Fit
from dcmodel.estimators.samples import Samples


@dataclass(eq=False, repr=False, kw_only=True)
class CrossValidated(Linear):
    """Fits by `Model.path`, on each fold and on all the data."""

    lams: Any = 100
    lam_min_ratio: float | None = None
    ks: Any = None
    cv: Any = 5
    scoring: Any = None
    rule: str = "best"

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Score a path on each fold, and keep the chosen point of the whole data's.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            Nonnegative. They weight both the fits and the scores.
        groups : array-like of shape (n_samples,), optional
            For the splitter.

        Returns
        -------
        self
        """
        self._check_parameters("ks")
        check_scoring(self, self.scoring)
        samples = self._samples(X, y, sample_weight)
        assert_all_finite(samples.X, input_name="X")
        splits = self._splits(samples, groups)
        self._check_rule(len(splits))
        grid = (k_grid if self._counts else lam_grid)(self, samples)

        job = self, samples, grid, self._options()
        tasks = [delayed(score_fold)(*job, split) for split in splits]
        # scikit-learn's Parallel carries this filter to the workers.
        with warnings.catch_warnings(action="ignore", category=dc.ConvergenceWarning):
            path, *folds = Parallel(self.n_jobs)([delayed(fit_path)(*job), *tasks])

        self.grid_ = grid
        self.cv_scores_, self.cv_certified_ = map(
            np.transpose, zip(*folds, strict=True)
        )
        self.coef_path_ = np.array([self._stack([f.coef for f in at]) for at in path])
        self.intercept_path_ = np.array(
            [self._stack([f.intercept for f in at]) for at in path]
        )
        self.best_index_ = best = self._choose()
        value = grid[best].item()
        self.lam_ = None if self._counts else value
        self.k_ = value if self._counts else None
        self._finish(path[best], samples)
        self._warn_if_uncertified(path[best])
        return self

    def _choose(self) -> int:
        # Folds separate sooner than the whole data. Their scores then say nothing of
        # an empty model, which would otherwise win the tie as the sparsest.
        empty = ~self.coef_path_.reshape(len(self.grid_), -1).any(axis=1)
        unfair = empty & ~self.cv_certified_.all(axis=1)
        rows = np.flatnonzero(~unfair | unfair.all())
        return int(rows[choose(self.cv_scores_[rows], self.rule)])

    def _splits(self, samples: Samples, groups: Any) -> list[Any]:
        X, y, weights = samples
        splitter = check_cv(self.cv, y, classifier=is_classifier(self))
        weights = np.ones(len(y)) if weights is None else weights
        splits = [
            (train, test)
            for train, test in splitter.split(X, y, groups)
            if weights[train].any() and weights[test].any()
        ]
        if not splits:
            raise ValueError("cv gives no split with weight on both of its sides.")
        return splits

    def _check_rule(self, folds: int) -> None:
        if self.rule not in ("best", "1se"):
            raise dc.ModelError(f"rule must be 'best' or '1se', not {self.rule!r}.")
        if self.rule == "1se" and folds < 2:
            raise dc.ModelError("rule='1se' needs at least two folds.")

    def _warn_if_uncertified(self, fits: tuple[Fit, ...]) -> None:
        statuses = {fit.result.status for fit in fits} - {dc.Status.CONVERGED}
        messages = [
            f"The chosen fit ended with status '{status}'. {status.advice}"
            for status in sorted(statuses)
        ]
        if not messages and (failed := np.sum(~self.cv_certified_[self.best_index_])):
            messages.append(
                f"The chosen fit is certified, but not its fits on {failed} of the "
                "folds; see cv_certified_. The usual causes are separation of the "
                "classes, which ridge > 0 prevents, and a low max_iter."
            )
        for message in messages:
            warnings.warn(message, dc.ConvergenceWarning, stacklevel=3)


@dataclass(eq=False, repr=False)
class DCRegressorCV(Regressor, CrossValidated):
    """`DCRegressor` at the λ, or the k, with the best mean score on held-out folds.

    Each fold is standardised on its own training samples.

    Parameters
    ----------
    lams : int or array-like, default 100
        The values of λ, or how many to space geometrically down from the least λ
        that leaves no coefficient.
    lam_min_ratio : float, optional
        The last λ over the first: 0.001 with more samples than features, or else 0.05.
    ks : int or array-like, optional
        With "k_sparsity": the values of k, or the largest of 1, 2, ... By default
        that is 20, or half the number of samples if less.
    cv : int, splitter or iterable of splits, default 5
        As throughout scikit-learn.
    scoring : str or callable, optional
        A scikit-learn scorer. By default, minus the held-out loss.
    rule : {"best", "1se"}, default "best"
        "1se" takes the sparsest value within one standard error of the best.
    n_jobs : int, optional
        Processes for the folds, as in joblib.
    penalty, a, eps, ridge, loss, delta, quantile, constraints
        As in `DCRegressor`. A callable penalty is given λ as a cvxpy Parameter.
    fit_intercept, standardize, restarts, tol, max_iter, solver, random_state
        As in `DCRegressor`.

    Attributes
    ----------
    lam_, k_ : float, int
        The value chosen. The other is None.
    grid_ : numpy.ndarray of shape (n_values,)
        The values tried, from sparse to dense: λ falls, k rises.
    best_index_ : int
        The place of the chosen value in `grid_`.
    cv_scores_ : numpy.ndarray of shape (n_values, n_folds)
        Higher is better.
    cv_certified_ : numpy.ndarray of shape (n_values, n_folds)
        Whether the fit behind each score is certified.
    coef_path_, intercept_path_ : numpy.ndarray
        `coef_` and `intercept_` on all the data, with a row for each value.
    coef_, intercept_, certificate_, n_iter_, n_features_in_, feature_names_in_
        As in `DCRegressor`.
    """


@dataclass(eq=False, repr=False)
class DCClassifierCV(Classifier, CrossValidated):
    """`DCClassifier` at the λ, or the k, with the best mean score on held-out folds.

    It has the parameters and attributes of `DCClassifier`, but for `lam` and `k`, and
    those that `DCRegressorCV` adds. One value serves all the classes, and a whole
    number `cv` gives stratified folds. A path that separates its classes stops there,
    and its last fit stands for the remaining values.
    """
