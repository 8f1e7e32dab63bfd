"""The numerical settings that hold during each public call."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import scipy.linalg  # noqa: F401 (loads SciPy's BLAS, so that it is found below)
from threadpoolctl import ThreadpoolController

_POOLS = ThreadpoolController()


@contextmanager
def numerics() -> Iterator[None]:
    """No floating-point warnings, and one BLAS thread.

    Infinities and 0/0 are expected, and are tested for where they matter. NumPy and
    SciPy each bring a thread pool, and short calls that alternate between the two run
    several times slower than on one thread.
    """
    with np.errstate(all="ignore"), _POOLS.limit(limits=1, user_api="blas"):
        yield
