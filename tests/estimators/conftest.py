import pytest

from dcmodel.estimators import base


@pytest.fixture(autouse=True)
def _small_matrices_stay_sparse(monkeypatch, request):
    """So that small tests reach the code for sparse data. scikit-learn's need not."""
    if "check" not in request.fixturenames:
        monkeypatch.setattr(base, "_SMALL", 0)
