"""The estimators keep scikit-learn's contract."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_regression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_sample_weight_equivalence_on_sparse_data,
    parametrize_with_checks,
)

from dcmodel.estimators import (
    DCClassifier,
    DCClassifierCV,
    DCRegressor,
    DCRegressorCV,
    DCSurvival,
    DCSurvivalCV,
)


class Uncensored:
    """The checks give plain numbers as y, so these read them as the times of events."""

    def _outcomes(self, y, strata):
        return super()._outcomes(as_events(y), strata)

    def score(self, X, y):
        return super().score(X, as_events(y))


def as_events(y):
    return np.rec.fromarrays([np.ones(np.shape(np.asarray(y))), np.real(np.asarray(y))])


class Survival(Uncensored, DCSurvival):
    pass


class SurvivalCV(Uncensored, DCSurvivalCV):
    pass


@parametrize_with_checks(
    [
        DCRegressor(),
        DCClassifier(),
        DCRegressorCV(lams=2, cv=2),
        DCClassifierCV(lams=2, cv=2, ridge=0.1),
        # Under Efron's rule for ties, a weight is not a repetition.
        Survival(ties="breslow", ridge=0.1),
        SurvivalCV(ties="breslow", ridge=0.1, lams=2, cv=2),
    ]
)
@pytest.mark.filterwarnings("ignore:The fit has")
@pytest.mark.filterwarnings("ignore:.*separation")  # as the checks' classes often have
def test_check_estimator(estimator, check):
    check(estimator)


def test_rounding_does_not_choose_between_tied_values():
    check_sample_weight_equivalence_on_sparse_data("DCRegressorCV", DCRegressorCV())


def test_feature_names_are_checked():
    check_dataframe_column_names_consistency("DCRegressor", DCRegressor())


@pytest.mark.filterwarnings("error")
def test_a_scorer_works_on_a_data_frame():
    X, y = make_regression(40, 3, noise=1, random_state=0)
    frame = pd.DataFrame(X, columns=list("abc"))
    fit = DCRegressorCV(lams=4, cv=2, scoring="r2").fit(frame, pd.Series(y))
    assert list(fit.feature_names_in_) == list("abc")
    assert fit.score(frame, y) > 0.99


def test_a_grid_search_over_a_pipeline_finds_the_true_terms():
    X = np.random.default_rng(0).standard_normal((60, 3))
    y = X[:, 0] * X[:, 1] + X[:, 2]
    pipeline = make_pipeline(PolynomialFeatures(2), DCRegressor("scad"))
    search = GridSearchCV(pipeline, {"dcregressor__lam": [5, 0.05]}, cv=2).fit(X, y)
    terms, fit = search.best_estimator_
    assert list(terms.get_feature_names_out()[fit.coef_ != 0]) == ["x2", "x0 x1"]


def test_importing_dcmodel_does_not_import_scikit_learn():
    code = "import sys, dcmodel; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
