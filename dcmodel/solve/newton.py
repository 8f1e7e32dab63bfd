"""The Newton working set, for a smooth loss of an affine map on a polyhedron."""

from collections.abc import Iterable

import numpy as np

from dcmodel.arrays import Array, support_of
from dcmodel.pieces.active import Piece
from dcmodel.solve.backend import Backend, Failure, Solution
from dcmodel.solve.entering import most_urgent
from dcmodel.solve.orthants import ITERATIONS, Orthants
from dcmodel.solve.polish import past_slow_tail
from dcmodel.solve.workspace import Workspace


class Newton(Backend):
    """Solves on the working set, prices the other columns, and repeats."""

    name = "newton"

    def suits(self, work: Workspace) -> bool:
        problem = work.problem
        smooth, region = work.smooth, problem.region
        return (
            smooth is not None
            and bool(smooth.fits or smooth.ridge.any())
            and region.is_polyhedron
            and min(region.A.shape) <= 150
            and (not problem.constraints or not problem.combined.g_rest.blocks)
        )

    def cost(self, work: Workspace) -> float:
        assert work.smooth is not None
        curved = any(not fit.is_quadratic for _, fit in work.smooth.fits)
        return 1 + 3 * curved + (not work.problem.region.is_box) + work.data_size / 2e4

    def inputs(self, work: Workspace, piece: Piece) -> Iterable[Array]:
        penalty = work.problem.combined
        is_straight = any(formula.straight for formula in penalty.separable.formulas)
        if is_straight or not piece.source.folds_are_smooth:
            return super().inputs(work, piece)
        if not penalty.h_rest.blocks:  # the folds are kept whole
            return ()
        return penalty.without_signs(penalty.separable.xi, piece.rest)

    def solve(self, work: Workspace, piece: Piece) -> Solution | None:
        x = self._minimise(work, piece)
        return None if x is None else Solution(past_slow_tail(work, piece, x))

    def _minimise(self, work: Workspace, piece: Piece) -> Array | None:
        if not piece.source.folds_are_smooth:
            work = work.on(work.problem.linearised(piece.slope, piece.constant))
        smooth, working = work.smooth, work.working
        assert smooth is not None
        x = work.problem.region.clip(piece.anchor)
        working.refocus(support_of(x))
        orthants = Orthants(work, piece)
        for _ in range(ITERATIONS):
            solved = working.columns
            y = orthants.minimise(x) if len(solved) else x
            if y is None or working.is_whole:
                return y
            x, room = y, orthants.room()
            spare = room(smooth.gradient(x, room))
            spare[solved] = np.inf
            if spare.min() >= 0:
                return x
            if (working.place[spare < 0] < 0).any():
                working.hold(
                    most_urgent(spare * work.problem.units, len(support_of(x)), smooth)
                )
        raise Failure
