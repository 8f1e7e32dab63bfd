"""The conic working set when the subproblem is a linear program, but for a ridge.

HiGHS solves the dual, which has a row for each column held rather than for each sample.
A ridge is replaced by its chords, which are shortest near the current point.
"""

import numpy as np

from dcmodel.arrays import Array, largest_entries, nonzeros
from dcmodel.graph.atoms import Entrywise
from dcmodel.graph.export import Exporter
from dcmodel.graph.linear import Linear
from dcmodel.graph.point import atoms_in
from dcmodel.pieces.active import Piece
from dcmodel.problem.smooth import Smooth
from dcmodel.solve.backend import Backend, Failure, Solution
from dcmodel.solve.basis import FAR, Basis, Kinks, Vertex
from dcmodel.solve.dual import Dual, has_dual
from dcmodel.solve.polish import past_slow_tail, polish
from dcmodel.solve.pricing import solve_by_pricing
from dcmodel.solve.workspace import Workspace

_NARROW, _SMALL = 60, 20_000  # the most entries, and coefficients, to hold all at once
_NEARLY = 0.06  # an entry within this share of its l1 weight comes with those past it
# The ends of the chords, in units from the current point.
_ENDS = np.r_[-np.geomspace(1e2, 1e-5, 13), 0.0, np.geomspace(1e-5, 1e2, 13)]
_CENTRED = 1e-4  # the chords need not move again after a step this short
_GAIN = 1e-10  # the tolerance of HiGHS, within which a column gains nothing
_ROUNDS = 200
_QUICK = 1_000_000  # numbers in the data, up to which a step takes milliseconds
_FAILURES = 2  # after so many, Clarabel takes every step
_FEW_KINKS = 30  # with fewer to spare beside the nonzeros, Clarabel beats the chords


class Simplex(Backend):
    name = "conic"

    def __init__(self) -> None:
        self._basis: Basis | None = None
        self._key: tuple[object, ...] = ()
        self._failures = 0

    def suits(self, work: Workspace) -> bool:
        problem = work.problem
        if problem.constraints or problem.region.cones:
            return False
        straight, ridge = _split(work, work.convex)
        atoms = list(atoms_in(straight, problem.region.curved))
        if ridge is None or not all(map(has_dual, atoms)):
            return False
        return bool(atoms or (len(problem.region.b) and not ridge.any()))

    def cost(self, work: Workspace) -> float:
        return (4 if _has_ridge(work) else 1) * (8 + work.data_size / 2e3)

    def is_rough(self, work: Workspace) -> bool:
        is_quick = work.data_size <= _QUICK and not _has_ridge(work)
        return is_quick and bool(
            work.problem.gamma and work.problem.combined.separable.folds
        )

    def solve(self, work: Workspace, piece: Piece) -> Solution | None:
        x = self._vertex(work, piece)
        return None if x is None else Solution(past_slow_tail(work, piece, x))

    def _vertex(self, work: Workspace, piece: Piece) -> Array | None:
        problem = work.problem
        straight, ridge = _split(work, work.convex)
        assert ridge is not None
        x, is_curved, rest = piece.anchor, bool(ridge.any()), problem.combined.g_rest
        key: tuple[object, ...] = problem.loss, problem.region.curved, is_curved
        if _split(work, rest)[0].blocks:
            key += problem.combined.g, problem.gamma
        if key != self._key:
            self._basis, self._key, self._failures = None, key, 0
        if self._failures == _FAILURES:
            raise Failure("it has failed on this problem before")
        if self._basis is None or not _is_near(work, self._basis.origin, x):
            self._basis = _start(work, straight, x, is_curved)
        try:
            y = _Subproblem(work, piece, self._basis, ridge).solve()
        except Failure:
            self._basis, self._failures = None, self._failures + 1
            raise
        if y is None:
            return None
        # At a degenerate vertex, some entries are zero only to rounding.
        if ((y != 0) & (np.abs(y) < 1e-9 * problem.units)).any():
            return polish(work, y)
        is_last = is_curved and (np.abs(y - x) <= _CENTRED * problem.units).all()
        return polish(work, y, strict=True) if is_last else y


def _split(work: Workspace, function: Linear) -> tuple[Linear, Array | None]:
    """A function less its smooth terms, and their curvature if they are a ridge."""
    smooth = [b for b in function.blocks if isinstance(b.source, Entrywise)]
    others = Linear([b for b in function.blocks if b not in smooth], function.offset)
    terms = Smooth.recognise(Linear(smooth, function.offset), work.problem.size)
    return others, None if terms is None or terms.terms else terms.ridge


def _has_ridge(work: Workspace) -> bool:
    ridge = _split(work, work.convex)[1]
    return ridge is not None and bool(ridge.any())


def _is_near(work: Workspace, origin: Array, x: Array) -> bool:
    """Can x be measured from there? The l1 norm's kinks must stay at z = 0."""
    is_far = np.abs(x - origin) > FAR * work.problem.units
    return not np.where(work.problem.combined.separable.xi > 0, origin, is_far).any()


def _start(work: Workspace, straight: Linear, x: Array, is_curved: bool) -> Basis:
    problem = work.problem
    units, penalty = problem.units, problem.combined
    dual, probes = Dual(straight, problem.region, units), Exporter(units, x)
    size = probes.spread(straight) or probes.spread(work.convex)
    size = size or problem.gamma * probes.spread(penalty.g) or 1.0
    size /= np.isfinite(dual.upper).sum()  # so that each kink counts about 1
    origin = x * ((penalty.separable.xi == 0) & (np.abs(x) > FAR * units))
    return Basis(dual, units, size, origin, 2 + is_curved * (len(_ENDS) - 2))


class _Subproblem:
    """A piece's linear program, with the ridge's chords centred on the latest x."""

    def __init__(
        self, work: Workspace, piece: Piece, basis: Basis, ridge: Array
    ) -> None:
        problem, penalty = work.problem, work.problem.combined
        self.work, self.basis, self.x = work, basis, piece.anchor
        self.units, self.curvature = problem.units, ridge * basis.worth
        terms = penalty.without_signs(penalty.separable.xi, piece.slope)
        self.l1, slope = (problem.gamma * basis.worth * term for term in terms)
        self.bounds = np.column_stack([problem.region.lower, problem.region.upper])
        self.walls = (self.bounds - basis.origin[:, None]) / self.units[:, None]
        # An entry rests at 0 while the rest of the objective has a slope in this range.
        self.least = np.where(self.walls[:, 1] == 0, -np.inf, slope - self.l1)
        self.most = np.where(self.walls[:, 0] == 0, np.inf, slope + self.l1)

    def solve(self) -> Array | None:
        basis, size = self.basis, len(self.x)
        needed = (self.x != 0) | (basis.origin != 0)
        needed |= (self.walls[:, 0] > 0) | (self.walls[:, 1] < 0)
        basis.hold(nonzeros(needed | (size <= min(_NARROW, _SMALL / basis.dual.count))))
        for _ in range(_ROUNDS):
            steps = self._solve_on, self._gains, self._choose
            if (vertex := solve_by_pricing(self.work, basis.held, *steps)) is None:
                return None
            if (np.abs(self._step) <= _CENTRED * self.units)[self.curvature > 0].all():
                self._release(vertex)
                return self.x
        raise Failure("the chords of its ridge did not settle")

    def _solve_on(self, columns: Array) -> Vertex | None:
        basis, x, units = self.basis, self.x, self.units
        held, pull = basis.hold(columns), self.curvature * x
        kinks = _bounds(self.walls[held])
        if is_curved := self.curvature.any():
            centres = ((x - basis.origin) / units)[held]
            chords = _chords(centres, (self.curvature * units)[held])
            kinks = Kinks(*map(np.hstack, zip(kinks, chords, strict=True)))
        resting = (self.least - pull)[held], (self.most - pull)[held]
        if (vertex := basis.run(*resting, kinks, self.work.time_left())) is None:
            return None
        if is_curved and basis.dual.count - np.count_nonzero(vertex.z) < _FEW_KINKS:
            raise Failure("it has about as many nonzeros as samples")
        self.x = basis.origin.copy()
        inside = self.x[held] + vertex.z * units[held]
        at_bounds = list(vertex.shares[:, :2].T != 0)
        self.x[held] = np.select(at_bounds, self.bounds[held].T, inside)
        self._step = self.x - x
        return vertex

    def _gains(self, vertex: Vertex | None) -> Array:
        if vertex is None:  # the entries held cannot meet W's rows, so try them all
            return np.where(self.walls.any(axis=1), np.inf, -np.inf)
        gains = np.maximum(self.least - vertex.slopes, vertex.slopes - self.most)
        return gains - _GAIN

    def _choose(self, gains: Array, held: int) -> Array:
        count = len(gains) if gains.max() == np.inf else max(20, held // 4)
        return largest_entries(gains + _NEARLY * self.l1, count)

    def _release(self, vertex: Vertex) -> None:
        """Drop the entries that are furthest from moving, since idle rows are slow."""
        held, kept = self.basis.held, 40 + 7 * np.count_nonzero(vertex.z) // 4
        if len(held) > 1.3 * kept:
            gains = np.where(vertex.z == 0, self._gains(vertex)[held], np.inf)
            self.basis.release(np.sort(np.argsort(-gains)[kept:]))


def _bounds(walls: Array) -> Kinks:
    """A lower and an upper bound are kinks of infinite slope. One at 0 needs none."""
    is_needed = np.isfinite(walls) & (walls != 0)
    slopes = np.where(is_needed, [-np.inf, np.inf], 0.0)
    at = np.where(is_needed, walls, 0.0)
    return Kinks(at, np.minimum(slopes, 0.0), np.maximum(slopes, 0.0))


def _chords(centres: Array, curvature: Array) -> Kinks:
    """The chords of ½ curvature (z - centre)²."""
    jumps = np.outer(curvature, _ENDS[2:] - _ENDS[:-2]) / 4
    return Kinks(centres[:, None] + _ENDS[1:-1], -jumps, jumps)
