"""Pictures of penalties, objectives, certificates and paths. They need matplotlib.

Each function draws on `ax`, or on a new figure, and returns the axes. None changes a
variable's value.
"""

from importlib.util import find_spec

if find_spec("matplotlib") is None:
    raise ImportError("dcmodel.plot needs matplotlib: pip install matplotlib")

from dcmodel.plot.curves import convergence, cross_validation, path
from dcmodel.plot.evidence import certificate
from dcmodel.plot.landscape import objective
from dcmodel.plot.proof import bounds
from dcmodel.plot.split import penalty

__all__ = [
    "bounds",
    "certificate",
    "convergence",
    "cross_validation",
    "objective",
    "path",
    "penalty",
]
