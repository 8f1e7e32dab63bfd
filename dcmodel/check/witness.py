"""What the solving side hands to the verifier: plain arrays, none of them trusted."""

from collections.abc import Mapping, Sequence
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


class PrimalDual(NamedTuple):
    """A solution of a `ConeForm`: v, the slack b - Av, and the dual."""

    primal: Array
    slack: Array
    dual: Array


class ForAll(NamedTuple):
    """Multipliers that serve every active piece at once."""

    multipliers: Multipliers


class ForEach(NamedTuple):
    """Multipliers for each active piece, in order."""

    multipliers: Sequence[Multipliers]


class Optima(NamedTuple):
    """The solution of each active piece's subproblem, in order.

    There the DC constraints may be violated at `price`, if one is given.
    """

    solutions: Sequence[PrimalDual]
    price: float | None = None


class LossMinimum(NamedTuple):
    """The penalty is at its least, and this shows that the loss is too."""

    witness: ForAll | Optima


class Bound(NamedTuple):
    """The steepest descent on any piece, on the word of `source`.

    No short witness exists for it in general, since the question is coNP-hard.
    """

    residual: float
    source: str


type Witness = ForAll | ForEach | Optima | LossMinimum | Bound
