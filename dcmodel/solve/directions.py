"""One Newton direction: the minimiser of a quadratic model, made convex if need be."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, tee
from typing import NamedTuple

import daqp
import numpy as np
from scipy.linalg.blas import dtrsv
from scipy.linalg.lapack import dpotrf

from dcmodel.arrays import Array, nonzeros, row_maxima
from dcmodel.problem.losses import Diagonal
from dcmodel.problem.regulariser import BlockDiagonal
from dcmodel.problem.smooth import Hessian
from dcmodel.solve.backend import Failure
from dcmodel.solve.working import DENSE_LIMIT
from dcmodel.tolerances import NOISE, TIE

_OVERHEAD = 400_000  # multiplications that take as long as Python does over a product
_SMALL = 40  # with fewer entries, a new factor is always the cheaper
_FEWEST, _MOST = 5, 200  # products that conjugate gradients need, and may have
_MOST_WITH_ROWS = 1200  # entries; past this, Clarabel is faster than a dense QP


class Model:
    """The Hessian of smooth + regulariser in the entries that are free to move.

    `penalty(share)` is the regulariser's, with that share of its concave part. Entries
    without curvature get `floor`, which acts as a proximal term.
    """

    diagonal: Array  # of the smooth part, once a matrix or a product has been asked for

    def __init__(
        self, smooth: Hessian, penalty: Callable[[float], BlockDiagonal], floor: Array
    ) -> None:
        self.smooth, self.penalty, self.floor = smooth, penalty, floor

    def matrices(self) -> Iterator[tuple[Array, float]]:
        """With less and less of the concave part, and at last with a ridge too."""
        smooth = self.smooth.matrix()
        self.diagonal = np.maximum(smooth.diagonal(), self.floor)
        smooth.flat[:: len(smooth) + 1] = (1 + NOISE) * self.diagonal
        yield (whole := self.penalty(1.0).plus(smooth)), 1.0
        convex = self.penalty(0.0).plus(smooth)
        concave = whole - convex
        for share in (0.8, 0.5, 0.0):
            yield convex + share * concave, share
        yield convex + np.diag(1e-8 * convex.diagonal()), 0.0

    def product(self) -> Callable[[Array], Array]:
        own, penalty = self.smooth.diagonal(), self.penalty(1.0)
        self.diagonal = np.maximum(own, self.floor)
        lift = (1 + NOISE) * self.diagonal - own
        return lambda v: self.smooth.times(v) + penalty.times(v) + lift * v

    @property
    def products_per_factor(self) -> float:
        """How many products cost as much as forming and factoring the matrix."""
        size, data = len(self.floor), sum(A.cost for A, _ in self.smooth.parts)
        if size > (DENSE_LIMIT // 4 if self.smooth.is_sparse else DENSE_LIMIT):
            return np.inf
        # Products are bound by memory, so each of their multiplications counts twice.
        factoring = size**3 / 6 + 10 * size**2
        for A, H in self.smooth.parts:  # a product of matrices, and passes to set it up
            factoring += A.cost * (
                size / 2 + 20 if isinstance(H, Diagonal) else size + 100
            )
        return factoring / (4 * data + 4 * size**2 + _OVERHEAD)


class Directions:
    """Unconstrained directions. A large factor is kept, to precondition later ones.

    It is renewed once conjugate gradients have cost as much as a new one would.
    """

    def __init__(self, size: int) -> None:
        self._factor, self._spent = np.zeros((0, 0)), 0
        self._place = np.full(size, -1)  # of each entry of x in the factor
        self._entries = np.zeros(0, int)

    def solve(
        self,
        model: Model,
        gradient: Array,
        entries: Array,
        forcing: float,
        is_blocked: Callable[[Array], Array] | None,
    ) -> tuple[Array, bool]:
        """The step in these entries of x, and whether it used all of the curvature.

        It may leave the share `forcing` of the gradient.
        """
        if len(entries) < _SMALL:
            return _factored(model, gradient, is_blocked)[:2]
        affordable = model.products_per_factor
        if (limit := int(min(affordable - self._spent, _MOST))) >= _FEWEST:
            system = model.product(), self._preconditioner(model, entries), gradient
            step, count, is_convex = _conjugate_gradients(*system, forcing, limit)
            self._spent += count
            if count < limit or affordable == np.inf:
                return step, is_convex
        step, is_exact, self._factor, kept = _factored(model, gradient, is_blocked)
        self._place[self._entries] = -1
        self._entries, self._spent = entries[kept], 0
        self._place[self._entries] = np.arange(len(kept))
        return step, is_exact

    def _preconditioner(self, model: Model, entries: Array) -> Callable[[Array], Array]:
        """The old factor on the entries that it has, and the diagonal on the others."""
        if np.array_equal(entries, self._entries):
            return partial(_solved, self._factor)
        blocks = model.penalty(0.0).inverse(model.diagonal)
        is_new = self._place[entries] < 0
        old = nonzeros(~is_new)
        place = self._place[entries[old]]
        if not len(old):
            return blocks.times

        def inverse(v: Array) -> Array:
            result = (
                is_new * blocks.times(is_new * v) if len(old) < len(v) else v.copy()
            )
            padded = np.zeros(len(self._factor))
            padded[place] = v[old]
            result[old] = _solved(self._factor, padded)[place]
            return result

        return inverse


def _factored(
    model: Model, gradient: Array, is_blocked: Callable[[Array], Array] | None
) -> tuple[Array, bool, Array, Array]:
    """The step by Cholesky, and again without the entries that could not move at all.

    Also whether it used all of the curvature; the factor; and the entries in that.
    """
    kept, matrices = np.arange(len(gradient)), model.matrices()
    while True:
        matrices, trials = tee(matrices)
        for matrix, share in trials:  # noqa: B007
            if len(kept) < len(gradient):
                matrix = matrix.take(kept, 0).take(kept, 1)
            factor, failed = dpotrf(matrix.T, lower=True, clean=False)
            if not failed:
                break
        else:
            raise Failure("its Hessian is not positive definite")
        step = np.zeros(len(gradient))
        step[kept] = _solved(factor, -gradient[kept])
        movable = kept if is_blocked is None else kept[~is_blocked(step)[kept]]
        if len(movable) in (0, len(kept)):
            return step, share == 1, factor, kept
        kept = movable


def _solved(factor: Array, v: Array) -> Array:
    """(LLᵀ)⁻¹v. For one vector, LAPACK's dpotrs takes three times as long."""
    return dtrsv(factor, dtrsv(factor, v, lower=True), lower=True, trans=1)


def _conjugate_gradients(
    times: Callable[[Array], Array],
    inverse: Callable[[Array], Array],
    gradient: Array,
    forcing: float,
    limit: int,
) -> tuple[Array, int, bool]:
    """The step, the count of products, and whether it met only positive curvature.

    At negative curvature, which SciPy's would miss, it goes on downhill and stops.
    """
    step, residual = np.zeros(len(gradient)), -gradient
    direction = inverse(residual)
    size = first = residual @ direction
    for count in range(1, limit + 1):
        image = times(direction)
        if not (curvature := direction @ image) > 0:
            return step + size / (-curvature or size) * direction, count, False
        step += size / curvature * direction
        residual = residual - size / curvature * image
        scaled, before = inverse(residual), size
        if (size := residual @ scaled) <= forcing**2 * first:
            break
        direction = scaled + size / before * direction
    return step, count, True


class Rows(NamedTuple):
    """A d <= b, with = where `equal`."""

    A: Array
    b: Array
    equal: Array
    binding: Array  # which are expected to hold with equality


def constrained_direction(
    model: Model,
    gradient: Array,
    x: Array,
    bounds: tuple[Array, Array],
    rows: Rows,
    time_left: Callable[[], float],
) -> tuple[Array, Array, bool] | None:
    """The minimiser x + d, the rows' prices, and whether it used all of the curvature.

    None if no d satisfies the bounds and the rows.
    """
    if len(x) > _MOST_WITH_ROWS:
        raise Failure("too many entries are free to move")
    A, b, equal, binding = rows
    matrices = model.matrices()
    first = next(matrices)
    # Small groups are far stiffer than the loss, so their curvature sets units too.
    root = np.maximum(model.diagonal, np.abs(first[0].diagonal())) ** -0.5
    size = max(np.abs(x / root).max(), np.abs(gradient * root).min()) or 1.0
    unit, scales = root * size, np.outer(root, root)
    A, gradient = A * unit, gradient * unit / size**2
    norms = row_maxima(A)
    A, b = A / norms[:, None], b / norms
    # Curvature across rows that stay binding changes no answer, and aids definiteness.
    across = 30 * A[binding].T
    stiffness, gradient = across @ A[binding], gradient - across @ b[binding]
    for unscaled, share in chain([first], matrices):  # noqa: B007
        matrix = unscaled * scales + stiffness
        factor, failed = dpotrf(matrix, lower=True)
        if not failed and factor.diagonal().min() > 1e-4:
            break
    lower = np.concatenate([(bounds[0] - x) / unit, np.where(equal, b, -np.inf)])
    upper = np.concatenate([(bounds[1] - x) / unit, b])
    lower, upper = np.maximum(lower, -1e30), np.minimum(upper, 1e30)
    sense, A = np.zeros(len(upper), np.intc), np.ascontiguousarray(A)
    step, _, flag, info = daqp.solve(
        matrix,
        gradient,
        A,
        upper,
        lower,
        sense,
        primal_tol=TIE,
        time_limit=min(time_left(), 1e9),
    )
    if flag == -1:
        return None
    if flag != 1:
        time_left()  # which raises, if that was the cause
        raise Failure("its quadratic program was not solved")
    count, prices, y = len(x), info["lam"], x + step * unit
    y = np.where((step <= lower[:count] + TIE) | (prices[:count] < 0), bounds[0], y)
    y = np.where((step >= upper[:count] - TIE) | (prices[:count] > 0), bounds[1], y)
    return y, prices[count:] * size**2 / norms, share == 1
