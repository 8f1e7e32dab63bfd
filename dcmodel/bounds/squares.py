"""At most k nonzero entries or groups, with least squares.

A node's free groups are ordered from the least useful to the most. Its i-th child
forces the i-th in and drops all later ones, so one QR factorisation bounds every child.
Equalities enter as stiff rows and inequalities are relaxed, except at the leaves.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg.lapack import dgeqrf, dpotrf, dtrtri

from dcmodel.arrays import Array, nonzeros, row_maxima
from dcmodel.bounds.minors import MOST_PLACES, indefinite_blocks
from dcmodel.bounds.smooth import SmoothProblem
from dcmodel.bounds.subsets import Cardinality, Subsets
from dcmodel.bounds.tree import Incumbent, Node
from dcmodel.tolerances import NOISE, ROUNDING, TIE

_STIFF = 100.0  # an equality's row, beside columns of length 1
_BACKWARD = 4 * ROUNDING  # QR is exact for columns that are changed by this share


class SquareSubsets(Subsets):
    """The loss is ‖Az - y‖² + constant, where A's columns have length 1."""

    def __init__(
        self, smooth: SmoothProblem, limit: Cardinality, data: Array, constant: float
    ) -> None:
        super().__init__(smooth, limit)
        self.lengths = np.linalg.norm(data[:, :-1], axis=0)
        self.lengths[self.lengths == 0] = 1.0
        self.data = np.asfortranarray(data / np.r_[self.lengths, 1.0])
        # How far rounding may move a residual, for a well-conditioned fit.
        self.error = _BACKWARD * float(np.linalg.norm(data[:, -1]))
        shift = abs(smooth.constant - constant)
        self.constant = constant - NOISE * shift - ROUNDING * abs(constant)
        if smooth.is_unconstrained and not shift:
            self.rounding = (1e6 * self.error) ** 2 + NOISE * abs(constant)
        self.root = Node(self.constant, (*self.root.part[:2], False))

    @staticmethod
    def read(smooth: SmoothProblem, limit: Cardinality) -> SquareSubsets | None:
        """None unless the linear term can be absorbed into the squares."""
        X, y, constant = smooth.X, -smooth.offset, smooth.constant
        lengths = np.linalg.norm(X, axis=0)
        lengths[lengths == 0] = 1.0
        if smooth.linear.any():
            slope = smooth.linear / lengths / 2
            v = np.linalg.lstsq((X / lengths).T, slope)[0]
            if np.abs(v @ X / lengths - slope).max() > TIE * np.abs(slope).max():
                return None
            y, constant = y - v, constant + float(2 * v @ y - v @ v)
        rows = np.c_[smooth.A, smooth.b][smooth.equal]
        rows *= _STIFF / row_maxima(rows[:, :-1] / lengths)[:, None]
        return SquareSubsets(smooth, limit, np.r_[rows, np.c_[X, y]], constant)

    def branch(self, nodes: Sequence[Node], best: Incumbent) -> Iterator[Node]:
        [(bound, (forced, free, is_ordered))] = nodes
        limit, places = self.limit, self.limit.k - len(forced)
        if len(free) <= places or not places:
            columns = limit.columns(forced, free[:places])
            yield Node(max(bound, self._leaf(columns, best)))
            return
        columns, starts = limit.columns(forced, free), limit.starts(free)
        fixed = len(columns) - starts[-1]
        data = self.data[:, np.append(columns, -1)]
        if places <= (MOST_PLACES if starts[-1] == len(free) else 1):
            suspects = self._suspects(data, fixed, starts, places, best.value)
            if suspects is not None:
                yield Node(best.value)
                for chosen in suspects:
                    yield Node(bound, (np.r_[forced, free[chosen]], free[:0], True))
                return

        residuals, sure, costs = self._nested_fits(data, fixed)
        residuals, sure, costs = (a[starts[1:] - 1] for a in (residuals, sure, costs))
        if starts[-1] > len(free):  # a group costs at least as much as any one entry
            sure = np.maximum.reduceat(sure, starts[:-1], axis=1)
            costs = np.add.reduceat(costs, starts[:-1], axis=1)
        if not is_ordered:
            yield Node(bound, (forced, free[np.argsort(costs[-1])], True))
            return
        # A child has places - 1 left, so one of its `places` dearest groups must go.
        sure = np.partition(np.tril(sure, -1), -places, axis=1)[:, -places]
        bounds = np.fmax(bound, self._bound(residuals[:, 0] + sure, residuals[:, 1]))
        bounds[: places - 1] = np.inf  # the next child holds all of their supports
        is_open = bounds < best.cutoff
        yield Node(bounds[~is_open].min(initial=np.inf))
        for i in nonzeros(is_open):
            rest = free[np.argsort(costs[i, :i])]
            yield Node(bounds[i], (np.append(forced, free[i]), rest, True))

    def _bound(self, squares: Array | float, condition: Array | float) -> Array:
        length = np.maximum(np.sqrt(squares) - self.error * (1 + condition), 0.0)
        return length**2 + self.constant

    def _nested_fits(self, data: Array, fixed: int) -> tuple[Array, Array, Array]:
        """A row for the fit up to each free column.

        Returns its squared residual and its condition number; for each free column a
        sure rise in that residual if it is dropped; and an estimate, to rank by.
        """
        R = dgeqrf(data, lwork=32 * data.shape[1])[0]
        count, y = data.shape[1] - 1, R[: data.shape[1], -1]
        rank = min(len(R), count)
        squares = np.append(np.cumsum(y[::-1] ** 2)[::-1], 0.0)[1 : rank + 1]
        triangle = np.triu(R[:rank, :rank])
        inverse, is_dependent = _inverse(triangle)
        # Row i of each running sum belongs to the fit on columns 0 to i.
        coefficients = np.cumsum(inverse.T * y[:rank, None], axis=0)
        variances = np.cumsum(inverse.T**2, axis=0)
        residuals, sure = np.zeros((count, 2)), np.zeros((count, count))
        residuals[:rank] = np.column_stack([squares, np.sqrt(variances.sum(axis=1))])
        np.divide(coefficients**2, variances, sure[:rank, :rank], where=variances > 0)
        costs = sure.copy()
        if rank < count:  # these fits are exact, so rank by single columns instead
            rest = _projected(data, fixed)[0]
            gains = (rest[:, -1] @ rest) ** 2 / (rest * rest).sum(axis=0)
            costs[rank - 1 :, fixed:] = np.nan_to_num(gains[:-1])
        if is_dependent.any():  # branch on these first, which rids most nodes of them
            sure[is_dependent.argmax() :], costs[:, nonzeros(is_dependent)] = (
                0.0,
                np.inf,
            )
        return residuals[fixed:], sure[fixed:, fixed:], costs[fixed:, fixed:]

    def _suspects(
        self, data: Array, fixed: int, starts: Array, places: int, level: float
    ) -> Array | None:
        """Ways to fill the last places that may take the loss below a level."""
        rest, condition = _projected(data, fixed)
        gram = rest.T @ rest
        length = np.sqrt(max(level - self.constant, 0.0)) + self.error * (1 + condition)
        excess = gram[-1, -1] * (1 - NOISE) - length**2
        if not excess > 0:
            return None
        M = gram[:-1, :-1] - np.outer(gram[-1, :-1], gram[-1, :-1] / excess)
        # Each column is off by `blur`, which counts the more the shorter it has become.
        lengths = np.sqrt(gram.diagonal()[:-1])
        blur = 2 * places * _BACKWARD * (1 + condition) * gram[-1, -1] / excess
        np.einsum("ii->i", M)[:] -= NOISE * lengths**2 + blur * lengths
        if len(M) == len(starts) - 1:
            return indefinite_blocks(M, places, len(M))
        spans = map(slice, starts[:-1], starts[1:], strict=False)
        return np.flatnonzero([dpotrf(M[span, span])[1] for span in spans])[:, None]

    def _leaf(self, columns: Array, best: Incumbent) -> float:
        A, y = self.data[:, columns], self.data[:, -1]
        z = np.linalg.lstsq(A, y, rcond=NOISE)[0]
        squares, x = np.sum((A @ z - y) ** 2), self._whole(columns, z) / self.lengths
        length = np.sqrt(squares) - self.error - _BACKWARD * np.abs(z).sum()
        bound = max(length, 0.0) ** 2 + self.constant
        if bound < best.value and not self.smooth.is_unconstrained:
            return max(bound, self.leaf(columns, x, best))
        if squares + self.constant < best.value - TIE * abs(best.value):
            best.offer(x)
        return bound


def _inverse(triangle: Array) -> tuple[Array, Array]:
    """The inverse, and which columns depend on earlier ones to within rounding.

    Each of those is taken to add a direction of its own, which only lowers the bounds.
    """
    is_dependent = np.abs(triangle.diagonal()) < NOISE
    triangle[is_dependent, is_dependent] = 1.0
    return dtrtri(triangle)[0], is_dependent


def _projected(data: Array, fixed: int) -> tuple[Array, float]:
    """What the first columns leave of the others, and their condition number."""
    if not fixed:
        return data, 0.0
    if fixed >= len(data):
        return 0 * data[:, fixed:], 0.0
    (Q, R), rest = np.linalg.qr(data[:, :fixed]), data[:, fixed:]
    return rest - Q @ (Q.T @ rest), float(np.linalg.norm(_inverse(R)[0]))
