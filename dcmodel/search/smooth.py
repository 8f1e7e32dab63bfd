"""Local minima of a small smooth program, by SciPy's sequential quadratic programming.

It works on the functions as declared, and not on g - h, so a start costs a fraction of
a descent. It only proposes points: the best is then descended from and certified.
"""

from itertools import cycle

import numpy as np
from scipy.optimize import Bounds, minimize

from dcmodel.arrays import Array, dense
from dcmodel.graph.atoms import Atom, Opaque
from dcmodel.graph.export import Exporter
from dcmodel.graph.joining import stack
from dcmodel.graph.linear import Linear
from dcmodel.graph.point import Evaluation, atoms_in
from dcmodel.solve.polish import on_face
from dcmodel.solve.workspace import Workspace
from dcmodel.tolerances import FAR, NEAR, TIE

_MOST_ENTRIES, _MOST_ROWS = 60, 400  # its steps are dense, and cubic in these
_ITERATIONS = 100
# Of the objective, in turn. With more, it leads further before the constraints tell.
_WEIGHTS = 1.0, 30.0, 1000.0


class SmoothProgram:
    """Row 0 of `rows` is the objective. The others are <= 0, or = 0 where `equal`."""

    def __init__(self, work: Workspace, rows: Linear, equal: Array) -> None:
        self.work, self.rows, self.equal = work, rows, equal
        self._found: list[tuple[float, Array]] = []
        self._matrices: dict[Linear, list[Array]] = {}
        origin = work.problem.region.clip(np.zeros(work.problem.size))
        self._sizes = Exporter(work.problem.units, origin).row_sizes(rows)
        self._weights = cycle(_WEIGHTS)

    @staticmethod
    def of(work: Workspace) -> SmoothProgram | None:
        """None unless it is small, and has no polyhedral kink or sparsity penalty."""
        problem, constraints = work.problem, work.problem.constraints
        own, equal = problem.region.rows
        count = own.size + len(problem.opposite)
        if problem.size > _MOST_ENTRIES or count > _MOST_ROWS:
            return None
        if (
            problem.region.cones
            or problem.combined.favours_zeros
            or work.data_size > _MOST_ENTRIES * _MOST_ROWS
        ):
            return None
        objective = problem.loss + problem.penalty.declared.scaled(problem.gamma)
        declared = [(c.penalty.declared, c.beta) for c in constraints]
        excess = stack([Linear(f.blocks, f.offset - beta) for f, beta in declared])
        kept = np.flatnonzero(np.arange(excess.size) <= problem.opposite)
        rows = stack([objective.without_offset(), own, excess.take(kept)])
        if any(isinstance(a, Opaque) or a.polyhedral for a in atoms_in(rows)):
            return None
        return SmoothProgram(work, rows, np.r_[equal, problem.opposite[kept] != kept])

    def minimum(self, start: Array) -> Array | None:
        """A feasible point near which the method stopped, if there is one."""
        problem, known = self.work.problem, dict[bytes, Evaluation]()
        units, region, weight = problem.units, problem.region, next(self._weights)
        slopes: dict[bytes, Array] = {}

        def point(z: Array) -> Evaluation:
            return known.setdefault(z.tobytes(), Evaluation(z * units))

        def value(z: Array) -> Array:
            self.work.time_left()
            return np.nan_to_num(point(z).value(self.rows) / self._sizes, nan=FAR)

        def slope(z: Array) -> Array:
            if (key := z.tobytes()) not in slopes:
                jacobian = self._jacobian(point(z), self.rows)
                slopes[key] = np.nan_to_num(jacobian * units / self._sizes[:, None])
            return slopes[key]

        constraints = [
            {
                "type": kind,
                "fun": lambda z, at=at: -value(z)[at],
                "jac": lambda z, at=at: -slope(z)[at],
            }
            for kind, chosen in (("eq", self.equal), ("ineq", ~self.equal))
            if len(at := 1 + np.flatnonzero(chosen))
        ]
        z = minimize(
            lambda z: weight * value(z)[0],
            region.clip(start) / units,
            jac=lambda z: weight * slope(z)[0],
            method="SLSQP",
            bounds=Bounds(region.lower / units, region.upper / units),
            constraints=constraints,
            options={"maxiter": _ITERATIONS, "ftol": weight * TIE},
        ).x
        excess = value(z)[1:]
        if not (np.where(self.equal, np.abs(excess), excess) < NEAR).all():
            return None
        return self._finished(region.clip(z * units)) if np.abs(z).max() < FAR else None

    def _finished(self, x: Array) -> Array | None:
        """An earlier point with x's value; or x, made exact if it is the lowest yet."""
        problem, value = self.work.problem, self.work.value(x)
        margin = NEAR * (abs(value) + NEAR * self._sizes[0])
        for known, y in self._found:
            if abs(value - known) <= margin:
                return y
        is_lowest = all(value < known for known, _ in self._found)
        if is_lowest and (found := on_face(self.work, x, NEAR)):
            is_kept = self.work.value(found.x) <= value + margin
            x = found.x if is_kept and problem.is_feasible(found.x) else x
        if not problem.is_feasible(x):
            return None
        self._found.append((value, x))
        return x

    def _jacobian(self, point: Evaluation, function: Linear) -> Array:
        if function not in self._matrices:
            self._matrices[function] = [
                dense(Linear([block], function.offset).matrix(block.source.size))
                for block in function.blocks
            ]
        total = np.zeros((function.size, len(point.x)))
        for block, matrix in zip(
            function.blocks, self._matrices[function], strict=True
        ):
            if isinstance(atom := block.source, Atom):
                inner = self._jacobian(point, atom.argument)
                inner = inner.reshape(atom.size, atom.width, -1)
                matrix = matrix @ np.vecmat(atom.gradient(point.rows(atom)), inner)
            total += matrix
        return total
