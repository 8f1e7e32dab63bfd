from pathlib import Path

import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(scope="session", autouse=True)
def _one_blas_thread():
    """Small problems are faster on one thread, and their rounding is repeatable."""
    with threadpool_limits(limits=1):
        yield


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets, whose licences keep it out of the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not present")
    return folder
