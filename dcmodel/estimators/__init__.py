"""scikit-learn estimators over `Model`. They need the extra ``dcmodel[sklearn]``."""

from dcmodel.estimators.cv import DCClassifierCV, DCRegressorCV, DCSurvivalCV
from dcmodel.estimators.single import DCClassifier, DCRegressor, DCSurvival
from dcmodel.estimators.summary import CoefficientTable

__all__ = [
    "CoefficientTable",
    "DCClassifier",
    "DCClassifierCV",
    "DCRegressor",
    "DCRegressorCV",
    "DCSurvival",
    "DCSurvivalCV",
]
