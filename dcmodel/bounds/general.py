"""Any convex loss and W, any h, and DC constraints: a cone program at each node.

The program is the `Lifted` problem within its envelopes. A node is split on the output
whose error, to first order, lowers the objective or the constraints the most.
"""

from collections.abc import Iterator, Sequence

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array, dense
from dcmodel.bounds.envelopes import Choice
from dcmodel.bounds.lifting import Lifted
from dcmodel.bounds.relaxation import Relaxation, Rows
from dcmodel.bounds.tree import Incumbent, Node, no_bound
from dcmodel.graph.atoms import Norm
from dcmodel.graph.export import Exporter
from dcmodel.graph.linear import Input, Linear
from dcmodel.graph.point import Evaluation, atoms_in
from dcmodel.problem.problem import Problem
from dcmodel.solve.reduction import reduce_tall
from dcmodel.solve.workspace import Workspace
from dcmodel.tolerances import FEASIBLE, NOISE, TOLERANCE

MOST_UNBOUNDED = 16  # terms without a box: every combination of theirs is a node
_WIDEST = 1e4  # in units: a wider interval would only cost the solver its accuracy
_PASSES = 3  # over the intervals at the root, while that makes more of them finite


class General:
    """A node is a lower and an upper bound on each variable of the lifted problem."""

    batch = 1

    def __init__(self, work: Workspace, best: Incumbent) -> None:
        self.problem = problem = best.problem
        self.lifted = lifted = Lifted(problem)
        self.units = units = lifted.units
        self._maps = [a.matrix(len(units)) for a in lifted.arguments]
        export = Exporter(units, self._lift(best.x))
        loss, penalty = map(export.spread, (lifted.loss, lifted.penalty))
        self.scale = loss or penalty or 1.0
        self.rounding = TOLERANCE * self.scale
        self.constant = float(lifted.objective.offset[0])
        objective = reduce_tall(lifted.objective.without_offset(), len(units))
        cost = cp.sum(export.expression(objective.scaled(1 / self.scale)))
        constraints, stretch = self._exported(export), _stretch(problem)
        self.relaxation = Relaxation(work, export.z, cost, constraints, stretch)
        self._sizes = export.row_sizes(lifted.constraints)
        self._slopes = self._direct(lifted.penalty)[[0]].toarray()[0] / self.scale
        self._row_slopes = self._direct(lifted.constraints).T.tocsr()

        box = np.array([lifted.lower, lifted.upper])
        self._propagate(box)
        if self._needs_box(box):
            level = (best.value - self.constant + self.rounding) / self.scale
            within = Relaxation(
                work, export.z, 0, [*constraints, cost <= level], stretch
            )
            self._tighten(within, box)
        if self._unbounded(box) > MOST_UNBOUNDED:
            raise no_bound("the objective does not confine the variables")
        self.root, self.node_bytes = Node(-np.inf, box), 500 + box.nbytes

    def _exported(self, export: Exporter) -> list[cp.Constraint]:
        def scaled(rows: Linear) -> cp.Expression:
            return export.expression(rows.scaled(1 / export.row_sizes(rows)))

        lifted = self.lifted
        constraints = [export.cone(cone) for cone in lifted.cones]
        constraints += (
            [scaled(lifted.equalities) == 0] if lifted.equalities.size else []
        )
        constraints += (
            [scaled(lifted.inequalities) <= 0] if lifted.inequalities.size else []
        )
        return constraints + export.constraints

    def _direct(self, function: Linear) -> sp.csr_array:
        """The slopes of a function in y, but for those through its atoms."""
        blocks = [block for block in function.blocks if isinstance(block.source, Input)]
        return Linear(blocks, function.offset).matrix(len(self.units))

    def _lift(self, x: Array) -> Array:
        y = np.r_[x, np.zeros(len(self.units) - len(x))]
        for envelope, argument in zip(
            self.lifted.envelopes, self.lifted.arguments, strict=True
        ):
            y[envelope.inputs.ravel()] = Evaluation(y).value(argument)
            y[envelope.outputs] = envelope.atom.value(y[envelope.inputs])
        return np.where(np.isfinite(y), y, 0.0)

    def _propagate(self, box: Array) -> None:
        """Narrow a box in place, by interval arithmetic from the inside out."""
        lifted = self.lifted
        for envelope, argument, A in zip(
            lifted.envelopes, lifted.arguments, self._maps, strict=True
        ):
            up, down = A.maximum(0), A.minimum(0)
            ends = [
                up @ box[side] + down @ box[1 - side] + argument.offset
                for side in (0, 1)
            ]
            _narrow(box, envelope.inputs.ravel(), *ends)
            _narrow(box, envelope.outputs, *envelope.range(*box))

    def _unbounded(self, box: Array) -> int:
        """Terms that lack a box and need one. A norm that g shares seldom does."""
        envelopes = self.lifted.envelopes
        inner = np.concatenate([[], *(A.indices for A in self._maps)])
        return sum(
            e.unbounded(*box)
            for e in envelopes
            if not (isinstance(e.atom, Norm) and np.isin(e.outputs, inner).all())
        )

    def _needs_box(self, box: Array) -> bool:
        """A choice among terms that are bounded below does well without one."""
        kinds = (
            isinstance(e, Choice) or (e.atom.polyhedral and isinstance(e.atom, Norm))
            for e in self.lifted.envelopes
        )
        return bool(self._unbounded(box)) or not all(kinds)

    def _tighten(self, within: Relaxation, box: Array) -> None:
        """Narrow the inputs that read x to where the incumbent can be beaten."""
        pairs = zip(self.lifted.envelopes, self._maps, strict=True)
        direct = [
            e.inputs.ravel() for e, A in pairs if (A.indices < self.problem.size).any()
        ]
        units = self.units
        for _ in range(_PASSES):
            before, failures, rows = np.isinf(box).sum(), 0, self._rows(box)
            for k in np.concatenate(direct):
                for side, sign in enumerate((1.0, -1.0)):
                    cost = sign * (np.arange(len(self.units)) == k)
                    bound = within.minimise(box / units, rows, cost).bound
                    if abs(bound) < _WIDEST and bound * units[k] > sign * box[side, k]:
                        box[side, k] = np.clip(sign * bound * units[k], *box[:, k])
                    failures += np.isinf(box[side, k])
                if failures > 4 * MOST_UNBOUNDED:
                    break
            self._propagate(box)
            if np.isinf(box).sum() == before or not self._unbounded(box):
                return

    def _rows(self, box: Array) -> Rows:
        """The envelopes on a box, in the units of the relaxation."""
        parts = [envelope.rows(*box) for envelope in self.lifted.envelopes]
        parts = parts or [Rows(*np.zeros((4, 0), int))]
        starts = np.cumsum([0, *(len(part.limits) for part in parts)])
        owner = np.concatenate(
            [part.owner + start for part, start in zip(parts, starts, strict=False)]
        )
        _, columns, coefficients, limits = map(np.concatenate, zip(*parts, strict=True))
        # Each row is in the units of its first variable, which it holds down.
        sizes = self.units[columns[np.unique(owner, return_index=True)[1]]]
        return Rows(
            owner,
            columns,
            coefficients * self.units[columns] / sizes[owner],
            limits / sizes,
        )

    def branch(self, nodes: Sequence[Node], best: Incumbent) -> Iterator[Node]:
        [(bound, box)] = nodes
        envelopes, units = self.lifted.envelopes, self.units
        least, y, allowance = self.relaxation.minimise(box / units, self._rows(box))
        bound = max(bound, least * self.scale + self.constant)
        if bound >= best.cutoff:
            yield Node(bound)
            return
        if y is None:
            ranked = [(e, output) for e in envelopes for output in range(e.atom.size)]
        else:
            y = y * units
            x, scores = (
                self.problem.snapped(y[: self.problem.size], FEASIBLE),
                self._errors(y),
            )
            errors = np.concatenate([[], *scores])
            is_exact = errors.sum() < max(
                best.gap * abs(best.value) / self.scale, TOLERANCE
            )
            is_better = self.problem.objective(
                x
            ) < best.cutoff and self.problem.is_feasible(x)
            (best.offer if is_exact or is_better else best.hint)(x)
            terms = [(e, output) for e in envelopes for output in range(e.atom.size)]
            # An interval is worth splitting only for more than rounding costs.
            ranked = [
                terms[k]
                for k in np.argsort(-errors)
                if errors[k]
                > FEASIBLE + (0 if isinstance(terms[k][0], Choice) else allowance / 10)
            ]
        for envelope, output in ranked:
            if parts := envelope.split(output, y, box, units):
                for part in parts:
                    child = box.copy()
                    for k, *ends in part:
                        child[:, k] = ends
                    yield Node(bound, child)
                return
        if bound == -np.inf:
            raise no_bound("a convex relaxation of the model is unbounded")
        yield Node(bound)

    def _errors(self, y: Array) -> list[Array]:
        """For each output, how much it would cost to give it its true value."""
        lifted = self.lifted
        excess = Evaluation(self._lift(y[: self.problem.size])).value(
            lifted.constraints
        )
        is_violated = ~(excess <= FEASIBLE * self._sizes)
        slopes, errors = (
            self._slopes + self._row_slopes @ (is_violated / self._sizes),
            [],
        )
        for envelope, A in zip(lifted.envelopes[::-1], self._maps[::-1], strict=True):
            atom, a, own = envelope.atom, y[envelope.inputs], slopes[envelope.outputs]
            errors.append(
                np.nan_to_num(
                    own * (atom.value(a) - y[envelope.outputs]), posinf=1e9
                ).clip(0)
            )
            slopes = slopes + np.nan_to_num(own[:, None] * atom.gradient(a)).ravel() @ A
        return errors[::-1]


def _narrow(box: Array, index: Array, lower: Array, upper: Array) -> None:
    box[0, index] = np.fmax(box[0, index], lower)
    box[1, index] = np.fmax(np.fmin(box[1, index], upper), box[0, index])


def _stretch(problem: Problem) -> Array:
    """How far x can move in each principal direction before the loss sees it."""
    maps = [atom.argument for atom in atoms_in(problem.loss) if atom.argument.is_affine]
    if not maps:
        return np.zeros((0, problem.size))
    data = np.vstack([dense(m.matrix(problem.size)) for m in maps]) * problem.units
    _, values, directions = np.linalg.svd(data, full_matrices=False)
    kept = values > NOISE * values[0]
    return directions[kept] * (values[0] / values[kept])[:, None]
