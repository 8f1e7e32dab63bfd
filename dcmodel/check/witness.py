"""What the solving side hands to the verifier: plain arrays, none of them trusted."""

from collections.abc import Mapping
from typing import NamedTuple

from dcmodel.arrays import Array
from dcmodel.graph.atoms import Atom


class Multipliers(NamedTuple):
    """Lagrange multipliers. Those left out are taken to be zero.

    `subgradients` picks one for each convex atom that is at a kink, such as the signs
    in [-1, 1] of residuals that are zero. Each is shaped like the atom's argument.
    """

    linear: Array | None = None  # of W's linear rows
    curved: Array | None = None  # of W's convex rows
    nonconvex: Array | None = None  # of the DC constraints' rows, end to end
    subgradients: Mapping[Atom, Array] = {}
