"""The estimators that choose lam or k: by cross-validation, or by a criterion."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils import assert_all_finite
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import _check_method_params

import dcmodel as dc
from dcmodel.arrays import Array
from dcmodel.estimators import scoring
from dcmodel.estimators.base import Linear
from dcmodel.estimators.folds import Fits, Fold, Job, padded
from dcmodel.estimators.grids import choose, k_grid, lam_grid
from dcmodel.estimators.groups import Groups
from dcmodel.estimators.inference import CRITERIA
from dcmodel.estimators.problem import Fit
from dcmodel.estimators.samples import Samples
from dcmodel.estimators.survival import Survival
from dcmodel.estimators.targets import Classifier, Regressor


@dataclass(eq=False, repr=False, kw_only=True)
class CrossValidated(Linear):
    """Fits by `Model.path`, on each fold and on all the data."""

    lams: Any = 100
    lam_min_ratio: float | None = None
    ks: Any = None
    cv: Any = 5
    scoring: Any = None
    rule: str = "best"
    criterion: str = "cv"

    # What an estimator that was stored without these reads in their place.
    criterion_path_ = None  # type: Array | None
    _path_certified = True  # type: Any
    _is_cut = False

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        offset: Any = None,
        **params: Any,
    ) -> Self:
        """Score a path on each fold, and keep the chosen point of the whole data's.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            Nonnegative. They weight both the fits and the scores.
        groups : array-like of shape (n_samples,), optional
            For the splitter.
        offset : array-like of shape (n_samples,), optional
            Added to Xw + b, in the fits and in the scores.
        **params
            For the splitter and the scorer, under scikit-learn's metadata routing.

        Returns
        -------
        self
        """
        metadata = {"sample_weight": sample_weight, "groups": groups, **params}
        return self._fit(metadata, X, y, sample_weight, offset, None)

    def get_metadata_routing(self) -> Any:
        """Metadata go from `fit` to the splitter and the scorer that ask for them."""
        return scoring.router(self)

    @property
    def certified_(self) -> Array:
        """For each value: is every fit certified, on the folds and on all the data?"""
        return self._path_certified & self.cv_certified_.all(axis=1)

    def _fit(self, metadata: dict[str, Any], *data: Any) -> Self:
        self._check_parameters("ks")
        self._check_choice()
        splitting, scored = scoring.route(self, metadata)
        with self._all_or_nothing():
            samples, groups = self._samples(*data)
            assert_all_finite(samples.X, input_name="X")
            splits = self._splits(samples, splitting) if self.criterion == "cv" else []
            if self.criterion != "cv" and self._likelihood() is None:
                raise dc.ModelError(
                    f"criterion={self.criterion!r} needs a loss that is a likelihood, "
                    f"and {self.loss!r} is not one. Use criterion='cv'."
                )
            grid = (k_grid if self._counts else lam_grid)(self, samples, groups)
            scorer = scoring.scorer_of(self)
            job = Job(self, samples, groups, grid, self._options(), scorer)
            path, *folds = self._run(job, splits, scored)
            self._record(job, path, folds)
            self.criterion_path_ = self._criteria(path, samples.counted(), groups)
            self.best_index_ = best = min(self._choose(samples, groups), len(path) - 1)
            value = grid[best].item()
            self.lam_ = None if self._counts else value
            self.k_ = value if self._counts else None
            self._finish(path[best], samples, groups)
        self._warn_if_uncertified(path[best])
        return self

    def _run(self, job: Job, splits: list[Any], scored: dict[str, Any]) -> list[Any]:
        """The path on all the data, then the scores of each fold."""
        tasks = [delayed(Job.run)(job, None, {})] + [
            delayed(Job.run)(
                job, split, _check_method_params(job.samples.X, scored, split[1])
            )
            for split in splits
        ]
        return Parallel(self.n_jobs)(tasks)

    def _record(self, job: Job, path: Fits, folds: list[Fold]) -> None:
        """Keep the values before the first at which a path separates its samples."""
        grid, whole = job.grid, [all(f.is_certified for f in at) for at in path]
        lengths = [len(path), *(len(fold.scores) for fold in folds)]
        kept = len(grid) if min(lengths) == len(grid) else min(lengths) - 1
        penalised = job.groups.factor > 0
        if not any(f.coef[..., penalised].any() for at in path[:kept] for f in at):
            kept = len(grid)  # The empty model would be the only choice.
        scored = [fold for fold in folds if not np.isnan(fold.scores).all()] or folds
        if len(scored) < len(folds):
            warnings.warn(
                f"The score is not defined on {len(folds) - len(scored)} of the "
                f"{len(folds)} folds, which are left out.",
                stacklevel=4,
            )

        # Past its end a path's last fit stands in, but is certified for no other value.
        def marks(certified: list[bool]) -> Array:
            return np.array(padded([*certified, False], kept))

        self.grid_, self._is_cut = grid[:kept], kept < len(grid)
        self._path_certified, path = marks(whole), padded(path, kept)
        scores = np.array([padded(fold.scores, kept) for fold in scored])
        certified = np.array([marks(fold.certified) for fold in scored], bool)
        self.cv_scores_ = scores.reshape(-1, kept).T
        self.cv_certified_ = certified.reshape(-1, kept).T
        self.coef_path_ = np.array([self._stack([f.coef for f in at]) for at in path])
        self.intercept_path_ = np.array(
            [self._stack([f.intercept for f in at]) for at in path]
        )

    def _criteria(self, path: Fits, samples: Samples, groups: Groups) -> Array | None:
        if self.criterion == "cv":
            return None
        path = padded(path, len(self.grid_))
        inferences = (self._inferences(fits, samples) for fits in path)
        return np.array(
            [sum(i.criterion(self.criterion, groups) for i in at) for at in inferences]
        )

    def _choose(self, samples: Samples, groups: Groups) -> int:
        used = self.coef_path_.reshape(len(self.grid_), -1, samples.X.shape[1]) != 0
        sizes, certified = used.sum(axis=2).max(axis=1), self.certified_
        if self.criterion_path_ is None:
            # Folds separate sooner than the whole data. Their scores then say nothing
            # of an empty model, which would otherwise win the tie as the sparsest.
            is_empty = ~used[..., groups.factor > 0].any(axis=(1, 2))
            scores, unfair = self.cv_scores_, is_empty & ~certified
        else:
            # Near interpolation a likelihood grows without bound, whatever the price.
            scores, n = -self.criterion_path_[:, None], samples.distinct()
            unfair = (sizes > n / 2) & (samples.X.shape[1] >= n - 1)
        rows = np.flatnonzero(~unfair | unfair.all())
        return int(rows[choose(scores[rows], certified[rows], self.rule)])

    def _splits(self, samples: Samples, splitting: dict[str, Any]) -> list[Any]:
        """Without the rows of weight zero."""
        X, y, weights, _ = samples
        is_survival = isinstance(self, Survival)
        y = y["event"] if is_survival else y
        splitter = check_cv(self.cv, y, classifier=is_classifier(self) or is_survival)
        rows = np.arange(len(y))
        is_counted = np.ones(len(y), bool) if weights is None else weights > 0
        splits = [
            [rows[side][is_counted[side]] for side in split]
            for split in splitter.split(X, y, **splitting)
        ]
        splits = [split for split in splits if all(map(len, split))]
        # These losses have no value without an event, or without each class.
        needed = [True] if is_survival else self.classes_ if self._is_joint else []
        usable = [split for split in splits if np.isin(needed, y[split[0]]).all()]
        if not usable:
            raise ValueError(
                "Every fold's training samples lack a class, or have no event. Shuffle "
                "the rows, or stratify the folds."
                if splits
                else "cv gives no split with weight on both of its sides."
            )
        if len(usable) < len(splits):
            warnings.warn(
                f"{len(splits) - len(usable)} of the {len(splits)} folds are left out, "
                "since their training samples lack a class, or have no event.",
                stacklevel=4,
            )
        if self.rule == "1se" and len(usable) < 2:
            raise dc.ModelError("rule='1se' needs at least two folds.")
        return usable

    def _check_choice(self) -> None:
        if self.rule not in ("best", "1se"):
            raise dc.ModelError(f"rule must be 'best' or '1se', not {self.rule!r}.")
        if self.criterion not in ("cv", *CRITERIA):
            raise dc.ModelError(
                f"criterion must be 'cv' or one of {CRITERIA}, not {self.criterion!r}."
            )
        if self.criterion != "cv" and (self.rule != "best" or self.scoring is not None):
            raise dc.ModelError("rule and scoring apply only with criterion='cv'.")

    def _facts(self) -> list[tuple[str, str]]:
        name, value = ("k", self.k_) if self.lam_ is None else ("lam", self.lam_)
        best, count = self.best_index_, len(self.grid_)
        facts = [(name, f"{value:.4g}: value {best + 1} of {count}")]
        if self._is_cut:
            facts.append(("grid", "stopped where a fit separates the samples"))
        if self.criterion_path_ is not None:
            chosen = f"{self.criterion.upper()} {self.criterion_path_[best]:.6g}"
            return [*facts, ("chosen by", chosen)]
        scores = self.cv_scores_[best]
        rule = ", within one standard error of the best" * (self.rule == "1se")
        score = self.scoring if isinstance(self.scoring, str) else "score"
        chosen = f"mean {score} {scores.mean():.4g} on {len(scores)} folds{rule}"
        return [*facts, ("chosen by", chosen)]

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
            warnings.warn(message, dc.ConvergenceWarning, stacklevel=4)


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
    criterion : {"cv", "aic", "bic", "ebic"}, default "cv"
        The last three choose from one path on all the data, with no folds.
    n_jobs : int, optional
        Processes for the folds, as in joblib.
    penalty, a, eps, ridge, loss, delta, quantile, feature_groups, penalty_factor
        As in `DCRegressor`. A callable penalty is given λ as a cvxpy Parameter.
    constraints, fit_intercept, standardize
        As in `DCRegressor`.
    restarts, globally, tol, max_iter, solver, random_state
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
    criterion_path_ : numpy.ndarray of shape (n_values,), or None under "cv"
        Lower is better.
    certified_ : numpy.ndarray of shape (n_values,)
        Whether the fit to all the data, and that on every fold, is certified.
    coef_path_, intercept_path_ : numpy.ndarray
        `coef_` and `intercept_` on all the data, with a row for each value.
    coef_, coef_names_, support_, intercept_, certificate_, n_iter_
        As in `DCRegressor`.
    """


@dataclass(eq=False, repr=False)
class DCClassifierCV(Classifier, CrossValidated):
    """`DCClassifier` at the λ, or the k, with the best mean score on held-out folds.

    It has the parameters and attributes of `DCClassifier`, but for `lam` and `k`, and
    those that `DCRegressorCV` adds. One value serves all the classes, and a whole
    number `cv` gives stratified folds. The grid stops where a fit first separates the
    classes.
    """


@dataclass(eq=False, repr=False)
class DCSurvivalCV(Survival, CrossValidated):
    """`DCSurvival` at the λ, or the k, with the best mean score on held-out folds.

    It has the parameters and attributes of `DCSurvival`, but for `lam` and `k`, and
    those that `DCRegressorCV` adds. A whole number `cv` spreads the events evenly over
    the folds. The default score is what the held-out samples add to the log partial
    likelihood, for each of them.
    """

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        offset: Any = None,
        strata: Any = None,
        **params: Any,
    ) -> Self:
        """As `DCRegressorCV.fit`, with the y and the strata of `DCSurvival.fit`."""
        metadata = {"sample_weight": sample_weight, "groups": groups, **params}
        return self._fit(metadata, X, y, sample_weight, offset, strata)
