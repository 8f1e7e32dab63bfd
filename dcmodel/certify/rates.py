"""The one-sided rates of change at a point, of the objective and of what binds."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array, Matrix, dense, nonzeros
from dcmodel.check.box import Range
from dcmodel.check.conditions import rates_of
from dcmodel.check.scales import Scales
from dcmodel.graph.joining import stack
from dcmodel.pieces.active import ActivePieces, Piece
from dcmodel.pieces.scaled import stacked
from dcmodel.pieces.tangent import Tangent
from dcmodel.solve.workspace import Workspace
from dcmodel.tolerances import NEAR, TIE


class Rates:
    """First-order facts at x.

    The *roots* are the convex functions that matter there: the objective's convex part,
    W's binding convex rows, then the g of each binding DC row, less its l1 norm.
    """

    def __init__(self, work: Workspace, pieces: ActivePieces) -> None:
        self.work, self.pieces, self.x = work, pieces, pieces.x
        self.problem = problem = work.problem
        self.rows, self.curved = pieces.linear_rows, problem.region.curved
        if self.curved.size:
            self.curved = self.curved.take(pieces.curved_rows).pruned()
        self.binding = [nonzeros(rows) for rows in pieces.binding]
        pairs = zip(problem.constraints, self.binding, strict=True)
        self.rests = [c.penalty.g_rest.take(rows) for c, rows in pairs if len(rows)]
        self.nonconvex_rows = nonzeros(np.concatenate([[False], *pieces.binding])[1:])
        self.roots = 1 + self.curved.size + len(self.nonconvex_rows)
        # Is the objective's convex part smooth, and the only root that is not constant?
        is_alone = not (self.curved.size or any(g.blocks for g in self.rests))
        self.is_plain = is_alone and work.smooth is not None

    @property
    def has_slopes(self) -> bool:
        """Does all that binds here have a first-order rule, and a finite slope?"""
        if self.is_plain:
            return True
        roots, point = (
            (self.problem.convex, self.curved, *self.rests),
            self.pieces.point,
        )
        is_smooth = (point.is_differentiable(root, NEAR).all() for root in roots)
        if not (self.problem.has_derivatives or all(is_smooth)):
            return False
        return bool(np.isfinite(self.gradients.sum()))

    @cached_property
    def tangent(self) -> Tangent:
        """Of the roots."""
        if self.roots == 1:
            return Tangent(self.problem.convex, self.pieces.point, TIE)
        function = stack([self.problem.convex, self.curved, *self.rests])
        seed = sp.eye_array(function.size, format="csr")
        return Tangent(function, self.pieces.point, TIE, seed)

    @property
    def has_kinks(self) -> bool:
        """Is any root at a kink?"""
        return not self.is_plain and self.tangent.ties > 0

    @cached_property
    def gradients(self) -> Matrix:
        """Of the roots, without the share of their kinks. It reads no cache."""
        gradient = self.tangent.gradient
        return gradient[None] if gradient.ndim == 1 else gradient

    @property
    def quick_gradients(self) -> Array:
        """The same, dense, and from the working set where that is possible."""
        if not (self.is_plain and (smooth := self.work.smooth)):
            return dense(self.gradients)
        gradients = np.zeros((self.roots, len(self.x)))
        gradients[0] = smooth.gradient(self.x)
        return gradients

    @property
    def is_separable(self) -> bool:
        """Is the box test exact here, rather than only sufficient?"""
        return self.roots == 1 and not (len(self.rows) or self.has_kinks)

    def penalty_rates(self, piece: Piece | None = None) -> Range:
        """Of the penalty less its rest of g, by axis: on a piece, or on the worst."""
        return rates_of(self.pieces.parts[0], piece.parts[0] if piece else None)

    def constraint_rates(self, piece: Piece | None = None) -> list[Range]:
        """The same for each DC constraint that binds, with a row for each row."""
        found = []
        for k, rows in enumerate(self.binding, 1):
            if len(rows):
                rates = rates_of(
                    self.pieces.parts[k], piece.parts[k] if piece else None
                )
                rise, fall = (r[None] if r.ndim == 1 else r[rows] for r in rates)
                found.append((rise, fall))
        return found

    def sparse_constraint_rates(self, piece: Piece | None) -> tuple[Matrix, Matrix]:
        rise, fall = zip(*self.constraint_rates(piece), strict=True)
        return stacked(rise), stacked(fall)

    @cached_property
    def blocked(self) -> Range:
        """The entries that a bound keeps from rising, and from falling."""
        region = self.problem.region
        return self.x >= region.upper, self.x <= region.lower

    @cached_property
    def scales(self) -> Array:
        return Scales(self.pieces).all
