"""The Newton working set, for a smooth loss of an affine map on a polyhedron."""

import numpy as np

from dcmodel.arrays import Array, support_of
from dcmodel.pieces.active import Piece
from dcmodel.problem.problem import Program
from dcmodel.solve.backend import Backend
from dcmodel.solve.entering import most_urgent
from dcmodel.solve.orthants import ITERATIONS, Orthants
from dcmodel.solve.quadratic import Unsuited


class Newton(Backend):
    """Solves on the working set, prices the other columns, and repeats."""

    name = "newton"
    is_exact = True

    @staticmethod
    def suits(program: Program) -> bool:
        smooth, region = program.smooth, program.region
        return (
            smooth is not None
            and bool(smooth.fits or smooth.ridge.any())
            and region.is_polyhedron
            and min(region.A.shape) <= 150
            and (program.beta is None or not program.penalty.g_rest.blocks)
        )

    def cost(self, program: Program) -> float:
        assert program.smooth is not None
        curved = any(not fit.is_quadratic for _, fit in program.smooth.fits)
        return 1 + 3 * curved + (not program.region.is_box) + program.data_size / 2e4

    def step(self, program: Program, piece: Piece) -> Array | None:
        if not piece.source.folds_are_smooth:
            program = program.linearised(piece.slope, piece.constant)
        smooth, working = program.smooth, program.working
        assert smooth is not None
        x = program.region.clip(piece.anchor)
        working.refocus(support_of(x))
        orthants = Orthants(program, piece)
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
                    most_urgent(spare * program.units, len(support_of(x)), smooth)
                )
        raise Unsuited
