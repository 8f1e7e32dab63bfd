"""The contract that every back end keeps."""

from collections.abc import Iterable
from typing import NamedTuple

from dcmodel.arrays import Array
from dcmodel.check.witness import Multipliers
from dcmodel.pieces.active import Piece
from dcmodel.solve.workspace import Workspace


class Failure(Exception):
    """A back end cannot finish a subproblem, so the next one takes it. Say why."""


class Solution(NamedTuple):
    """A back end's answer. Nothing in it is believed until it has been verified."""

    x: Array  # with exact zeros and ties, as far as the back end can make them
    duals: Multipliers | None = None
    ray: Array | None = None  # along which the subproblem seems to be unbounded


class Backend:
    """Solves subproblem (4), or anything that lowers the objective as surely."""

    name: str  # as `Result.backend` reports it

    def suits(self, work: Workspace) -> bool:
        """Does the problem have the structure that this back end needs?"""
        return True

    def solve(self, work: Workspace, piece: Piece) -> Solution | None:
        """None if the subproblem seems to be infeasible. It may raise `Failure`."""
        raise NotImplementedError

    def multipliers(self, work: Workspace, x: Array) -> Multipliers | None:
        """Likely ones at a point from elsewhere, if this back end has a quick way."""
        return None

    def inputs(self, work: Workspace, piece: Piece) -> Iterable[Array]:
        """What `solve` reads of a piece. If these repeat, so would its answer."""
        penalty = work.problem.combined
        return penalty.without_signs(penalty.separable.xi, piece.slope)

    def cost(self, work: Workspace) -> float:
        """The work of one step, where 1 is a Newton step on a tiny problem."""
        return 5 + work.data_size / 300

    def is_rough(self, work: Workspace) -> bool:
        """Are local minima so many, and descents so long, that a search needs more?"""
        return False

    def neighbours(self, work: Workspace, x: Array) -> Iterable[Array] | None:
        """Points from whose pieces the search should step; None for the usual ones."""
        return None
