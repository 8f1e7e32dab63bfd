"""The three forms. Each declares its model, and is the back end that solves it."""

from collections.abc import Iterator

import cvxpy as cp
import numpy as np

from dcmodel.arrays import Array, largest_entries
from dcmodel.eigen.ball import maximise_in_ball
from dcmodel.eigen.metric import Signs
from dcmodel.eigen.pencil import Pencil
from dcmodel.eigen.swaps import better_swaps
from dcmodel.pieces.active import Piece
from dcmodel.solve.backend import Backend, Solution
from dcmodel.solve.workspace import Workspace
from dcmodel.terms.penalties import k_sparsity
from dcmodel.tolerances import GIVEN, MARGINAL, NOISE, PROGRESS, ROUNDING

_ROUNDS = 50  # of three moves each, in one step
_BASIN = 1e-2  # a point this near a known fixed point, and no better, will go to it
_FEW = 100  # nonzeros; with more, no single one decides where a descent ends

Terms = tuple[cp.Expression | float, list[cp.Constraint]]


class Form(Backend):
    """Maximise vᵀQv subject to vᵀCv <= 1 and `signs`, made sparse at some `level`."""

    name = "closed form"

    def __init__(self, pencil: Pencil, level: float, signs: Signs) -> None:
        self.pencil, self.C, self.level, self.signs = pencil, pencil.C, level, signs
        self._met: list[tuple[Array, float]] = []  # fixed points, with their gains

    def terms(self, v: cp.Variable) -> Terms:
        """The penalty and the constraints that make v sparse."""
        raise NotImplementedError

    def move(self, v: Array) -> Array:
        """A feasible point, from any v; and no worse than v, if that is feasible."""
        raise NotImplementedError

    def estimated_gains(self, values: Array, sizes: Array) -> Array:
        """Roughly the gain of vectors with these vᵀQv and these counts of nonzeros."""
        raise NotImplementedError

    def gain(self, v: Array) -> float:
        """What is maximised."""
        return self.pencil.value(v)

    def single_gains(self) -> Array:
        """The gain of each vector with one nonzero, made as long as it may be."""
        return self.pencil.diagonal / self.C.diagonal

    def solve(self, work: Workspace, piece: Piece) -> Solution:
        return Solution(self.fixed_point(piece.anchor))

    def fixed_point(self, anchor: Array) -> Array:
        """Repeat the move. Like the power method it is slow alone, so extrapolate.

        The extrapolation is Varadhan and Roland's SQUAREM, kept only where it gains.
        """
        v, reach, norm = self.move(anchor), 4.0, self.C.diagonal_norm
        for _ in range(_ROUNDS):
            if (known := self._known_limit(v)) is not None:
                return known
            first = self.move(v)
            if (change := norm(first - v)) <= MARGINAL * norm(v):
                self._met.append((first, self.gain(first)))
                return first
            second = self.move(first)
            bend = second - 2 * first + v
            length = change / max(norm(bend), change / reach)
            far = self.move(v + 2 * length * (first - v) + length**2 * bend)
            gain = self.gain(second)
            if self.gain(far) >= gain - 10 * ROUNDING * abs(gain):
                v, reach = far, max(reach, 4 * length)
            else:
                v, reach = second, max(length / 4, 1.0)
        return v

    def _known_limit(self, v: Array) -> Array | None:
        """The fixed point met before that v is about to reach, as most starts do."""
        norm = self.C.diagonal_norm
        reach = _BASIN * norm(v)
        for known, gain in self._met:
            if self.signs.lower is None and v @ known < 0:
                known = -known
            if norm(v - known) <= reach and self.gain(v) <= gain + 10 * ROUNDING * abs(
                gain
            ):
                return known
        return None

    def cost(self, work: Workspace) -> float:
        full = 0 if self.C.is_diagonal else self.pencil.size**2
        return 4 + (self.pencil.F.size + 10 * full) / 8000

    def neighbours(self, work: Workspace, x: Array) -> Iterator[Array]:
        """x without its smallest entry, its smaller half, or its largest entry."""
        size = np.abs(x) * self.C.root
        if 1 < (count := int(np.count_nonzero(x))) <= _FEW:
            for kept in sorted({count - 1, count // 2}, reverse=True):
                yield self.C.normalised(only(x, largest_entries(size, kept)))
            yield self.C.normalised(np.where(size == size.max(), 0.0, x))


class Penalised(Form):
    """Less λ‖v‖₁. For C = I the move is Algorithm 1; in general it is a lasso."""

    def terms(self, v: cp.Variable) -> Terms:
        return self.level * cp.norm1(v), []

    def move(self, v: Array) -> Array:
        a = self.pencil.times(v)
        guess = max(v @ a - self.level / 2 * np.abs(v).sum(), 0.0) * v
        return self.C.normalised(self.C.lasso(a, self.level / 2, self.signs, guess))

    def estimated_gains(self, values: Array, sizes: Array) -> Array:
        return values - self.level * np.sqrt(sizes / self.C.diagonal.mean())

    def gain(self, v: Array) -> float:
        return self.pencil.value(v) - self.level * np.abs(v).sum()

    def single_gains(self) -> Array:
        return super().single_gains() - self.level / self.C.root


class Bounded(Form):
    """With ‖v‖₁ <= τ."""

    def terms(self, v: cp.Variable) -> Terms:
        tau = self.level
        # The box is redundant. It gives the size of v when the ellipsoid does not.
        box = [v >= -2 * tau, v <= 2 * tau] * bool(2 * tau * self.C.root.min() < 1)
        return 0.0, [cp.norm1(v) / tau <= 1, *box] if tau else box

    def move(self, v: Array) -> Array:
        return maximise_in_ball(self.pencil.times(v), self.C, self.level, self.signs, v)

    def estimated_gains(self, values: Array, sizes: Array) -> Array:
        # A flat vector with more nonzeros than this must shrink to fit in the ball.
        room = np.square(self.level) * self.C.diagonal.mean()
        return values * np.minimum(1.0, room / sizes)

    def single_gains(self) -> Array:
        return self.pencil.diagonal * np.minimum(1 / self.C.root, self.level) ** 2


class Counted(Form):
    """With at most k nonzeros, declared by an exact penalty."""

    def __init__(self, pencil: Pencil, level: float, signs: Signs) -> None:
        super().__init__(pencil, level, signs)
        self.k = int(min(level, pencil.size))
        self.stiffness = 1.0  # extra constraints may call for a heavier penalty
        self._leading: dict[bytes, Array] = {}  # by support

    def terms(self, v: cp.Variable) -> Terms:
        if self.k == self.pencil.size:
            return 0.0, []
        # At unit diagonal, no slope of the Lagrangian exceeds 4 λmax(Q, C).
        weight = 5 * self.stiffness * (self.pencil.value(self.pencil.leading) or 1.0)
        return weight * k_sparsity(cp.multiply(self.C.root, v), self.k), []

    def move(self, v: Array) -> Array:
        """The truncated power method if C is diagonal; exact on a settled support."""
        C, k = self.C, self.k
        v = self.signs.clip(v)
        own = self._largest(v, k)
        v = C.normalised(only(v, own))
        a = self.pencil.times(v)
        if (value := v @ a) <= 0:
            return 0 * v
        target = self.signs.clip(v + (a / value - C @ v) / C.diagonal)
        # A full C makes this a guess, so grow by stages. The margin settles ties.
        count = k if C.is_diagonal else min(k, 2 * len(own))
        wanted = self._largest(target + GIVEN * v, count)
        if not np.array_equal(wanted, own):
            if C.is_diagonal:
                return C.normalised(only(target, wanted))
            if self.gain(fitted := self._fit(wanted, v, a)) > value * (1 + PROGRESS):
                return fitted
            if len(own) < k:
                own = np.union1d(own, self._largest(target * (v == 0), 1))
        return self._fit(own, v, a)

    def _largest(self, v: Array, count: int) -> Array:
        size = np.abs(v) * self.C.root
        return np.sort(largest_entries(size - NOISE * size.max(), count))[:count]

    def _fit(self, support: Array, v: Array, a: Array) -> Array:
        """The best vector on the support if its signs are allowed, or else a step."""
        if (key := support.tobytes()) not in self._leading:
            self._leading[key] = self.pencil.leading_on(support)
        best = self._leading[key]
        best = -best if best @ a < 0 else best
        if np.array_equal(self.signs.clip(best), best):
            return best
        barred = np.full(len(v), np.inf)
        barred[support] = 0.0
        return self.C.normalised(self.C.lasso(a, barred, self.signs, (v @ a) * v))

    def estimated_gains(self, values: Array, sizes: Array) -> Array:
        return np.where(sizes <= self.k, values, -np.inf)

    def cost(self, work: Workspace) -> float:
        """A full C is factored only on the support."""
        full = 0 if self.C.is_diagonal else self.k * (self.pencil.size + self.k**2 / 10)
        return 4 + (self.pencil.F.size + full) / 8000

    def neighbours(self, work: Workspace, x: Array) -> Iterator[Array]:
        return better_swaps(self.pencil, x, self.k)


FORMS = {"lam": Penalised, "tau": Bounded, "k": Counted}


def only(v: Array, support: Array) -> Array:
    """v with zeros outside the support."""
    kept = np.zeros(len(v))
    kept[support] = v[support]
    return kept
