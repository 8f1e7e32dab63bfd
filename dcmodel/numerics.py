"""The numerical settings that hold during each public call."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock

import numpy as np
import scipy.linalg  # noqa: F401 (loads SciPy's BLAS, so that it is found below)
from threadpoolctl import ThreadpoolController

_POOLS = ThreadpoolController()
# The limit is the whole process's: the first call sets it, and the last one lifts it.
_LOCK, _LIMIT, _CALLS = Lock(), ExitStack(), set[object]()


@contextmanager
def numerics() -> Iterator[None]:
    """No floating-point warnings, and one BLAS thread.

    Infinities and 0/0 are expected, and are tested for where they matter. NumPy and
    SciPy each bring a thread pool, and short calls that alternate between the two run
    several times slower than on one thread.
    """
    call = object()
    try:
        with _LOCK:
            _CALLS.add(call)
            if len(_CALLS) == 1:
                _LIMIT.enter_context(_POOLS.limit(limits=1, user_api="blas"))
        with np.errstate(all="ignore"):
            yield
    finally:
        with _LOCK:
            _CALLS.discard(call)
            if not _CALLS:
                _LIMIT.close()
