"""scikit-learn estimators over `Model`. They need the extra ``dcmodel[sklearn]``."""

from dcmodel.estimators.cv import DCClassifierCV, DCRegressorCV
from dcmodel.estimators.single import DCClassifier, DCRegressor

__all__ = ["DCClassifier", "DCClassifierCV", "DCRegressor", "DCRegressorCV"]
