"""The interface that every back end has."""

from collections.abc import Iterable

from dcmodel.arrays import Array
from dcmodel.pieces.active import Piece
from dcmodel.problem.problem import Program


class Backend:
    """Solves subproblem (4), or anything that lowers the objective as surely."""

    name: str
    is_exact = False  # are zeros and ties exact, with no need of a polish?
    settles = False  # does a step also finish with the curvature of h?

    def step(self, program: Program, piece: Piece) -> Array | None:
        """The next point, or None if the subproblem is infeasible or was not solved."""
        raise NotImplementedError

    def cost(self, program: Program) -> float:
        """The work of one step, where 1 is a Newton step on a tiny problem."""
        return 5 + program.data_size / 300

    def is_rough(self, program: Program) -> bool:
        """Are local minima so many, and descents so long, that a search needs more?"""
        return False

    def neighbours(self, program: Program, x: Array) -> Iterable[Array] | None:
        """Points from whose pieces the search should step; None for the usual ones."""
        return None
