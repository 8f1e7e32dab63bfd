"""The problem in more variables, so that all that is not convex is in the envelopes.

Each atom of an h gets variables for its argument and its output. An atom that g shares,
such as |x| in a folded penalty, has the same output there, which keeps g - h tight.
"""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array, dense
from dcmodel.bounds.envelopes import MOST_CORNERS, Choice, Envelope, is_folded
from dcmodel.bounds.smooth import implied_bounds, square_root
from dcmodel.bounds.subsets import Cardinality
from dcmodel.errors import ModelError
from dcmodel.graph.atoms import Atom, Entrywise, Largest, Norm, Quadratic
from dcmodel.graph.joining import stack
from dcmodel.graph.linear import Block, Input, Linear
from dcmodel.graph.point import Evaluation
from dcmodel.problem.penalty import Penalty
from dcmodel.problem.problem import Constraint, Problem
from dcmodel.terms.formulas import ExcessOf
from dcmodel.terms.functions import Square


class Lifted:
    """Minimise `objective` with `equalities` = 0, `inequalities` <= 0, in `cones`.

    All are convex functions of y, whose first entries are x. `envelopes` are in order
    from the inside out, and `arguments` gives each one's inputs in terms of y.
    """

    def __init__(self, problem: Problem) -> None:
        self.source, region = Input(problem.size), problem.region
        self.units, (self.lower, self.upper) = problem.units, implied_bounds(region)
        self.envelopes: list[Envelope] = []
        self.arguments: list[Linear] = []
        self._equalities: list[Linear] = []
        self._inequalities: list[Linear] = []
        self._outputs: dict[Hashable, Linear] = {}
        self._copies: dict[Atom, Linear] = {}

        penalties = [_evenly_weighted(c, problem) for c in problem.constraints]
        penalties += [problem.penalty] if problem.gamma else []
        concave = [self._lifted(penalty.h) for penalty in penalties]
        differences = [
            self._convex(p.g) - h for p, h in zip(penalties, concave, strict=True)
        ]
        self.loss = self._convex(problem.loss)
        self.penalty = (
            differences.pop().scaled(problem.gamma) if problem.gamma else Linear.zero()
        )
        self.objective = self.loss + self._floored(problem.penalty, self.penalty)
        self.constraints = stack(
            [
                Linear(difference.blocks, difference.offset - constraint.beta)
                for difference, constraint in zip(
                    differences, problem.constraints, strict=True
                )
            ]
        )
        linear = self._convex(region.linear)
        self._equalities.append(linear.take(np.flatnonzero(region.equal)))
        self._inequalities += [
            linear.take(np.flatnonzero(~region.equal)),
            self.constraints,
        ]
        self._inequalities.append(self._convex(region.curved))
        self.cones = [
            replace(c, argument=self._convex(c.argument)) for c in region.cones
        ]
        self.equalities, self.inequalities = map(
            stack, (self._equalities, self._inequalities)
        )

    def _floored(self, penalty: Penalty, relaxed: Linear) -> Linear:
        """A penalty that cannot be negative stays so, even where h has no bound yet."""
        if not (penalty.nonneg and relaxed.blocks) or any(
            map(is_folded, (e.atom for e in self.envelopes))
        ):
            return relaxed
        floored = self._of(self._new(self._size(relaxed), 0.0))
        self._inequalities.append(relaxed - floored)
        return floored

    def _new(
        self, units: Array, lower: float = -np.inf, upper: float = np.inf
    ) -> Array:
        index = self.source.size + np.arange(units.size)
        self.source.size += units.size
        self.units = np.r_[self.units, np.where(units > 0, units, 1.0).ravel()]
        self.lower = np.r_[self.lower, np.full(units.size, lower)]
        self.upper = np.r_[self.upper, np.full(units.size, upper)]
        return index.reshape(units.shape)

    def _of(self, index: Array) -> Linear:
        return Linear.of(self.source, index.ravel())

    def _size(self, function: Linear) -> Array:
        return Evaluation(self.units).magnitude(function)

    def _rewritten(self, function: Linear, output: Any) -> Linear:
        """With each atom's output as `output` gives it."""
        total = Linear([], function.offset)
        for block in function.blocks:
            if isinstance(block.source, Input):
                total += Linear(
                    [Block(self.source, block.entries, block.matrix, block.scale)],
                    0 * total.offset,
                )
            else:
                matrix = Linear([block], function.offset).matrix(block.source.size)
                total += output(block.source).left(matrix)
        return total

    def _convex(self, function: Linear) -> Linear:
        return self._rewritten(function, self._copy)

    def _copy(self, atom: Atom) -> Linear:
        """The atom on y; or its variables, which are then held to its convex side."""
        if atom not in self._copies:
            copy = Linear.of(replace(atom, argument=self._convex(atom.argument)))
            if (output := self._outputs.get(_key(atom))) is not None:
                self._inequalities.append((copy - output).scaled(atom.sign))
            self._copies[atom] = copy if output is None else output
        return self._copies[atom]

    def _lifted(self, function: Linear) -> Linear:
        return self._rewritten(function, self._output)

    def _output(self, atom: Atom) -> Linear:
        if (key := _key(atom)) not in self._outputs:
            self._outputs[key] = self._lift(atom, self._lifted(atom.argument))
        return self._outputs[key]

    def _lift(self, atom: Atom, argument: Linear) -> Linear:
        if isinstance(atom, Quadratic):
            root = square_root(dense(atom.Q))
            squares = Entrywise(len(root), argument.left(root), Square())
            return self._lift(squares, squares.argument).total()
        if isinstance(atom, Entrywise) and isinstance(atom.function, ExcessOf):
            # p'(0) t - p(t), whose first term cancels against g's.
            p = atom.function.formula
            folded = Entrywise(atom.size, argument, p, atom.parameters)
            slope = p.initial_slope(*atom.parameters) * np.ones(atom.size)
            return argument.scaled(slope) - self._lift(folded, argument)
        if not isinstance(atom, Entrywise | Largest | Norm) and (
            atom.width > MOST_CORNERS or atom.size * atom.width != argument.size
        ):
            raise ModelError(
                f"globally=True cannot bound {type(atom).__name__} in h with more "
                f"than {MOST_CORNERS} entries. Solve without it."
            )
        units = self._size(argument).reshape(atom.size, -1)
        inputs = self._new(units, 0.0 if is_folded(atom) else -np.inf)
        sizes = np.abs(
            [
                atom.value(sign * self.units[inputs])
                for sign in (1, 1 if is_folded(atom) else -1)
            ]
        )
        sizes = np.where(np.isfinite(sizes), sizes, 0.0).max(axis=0)
        outputs = self._new(np.where(sizes > 0, sizes, units.max(axis=1)))
        self._equalities.append(argument - self._of(inputs))
        envelope = Envelope(atom, inputs, outputs)
        if isinstance(atom, Largest):
            picks, shares = self._new(np.ones(units.shape), 0.0, 1.0), self._new(units)
            totals = sp.kron(sp.eye_array(atom.size), np.ones((1, atom.width)), "csr")
            count = self._of(picks).left(totals)
            self._equalities.append(Linear(count.blocks, count.offset - atom.k))
            self._equalities.append(self._of(shares).left(totals) - self._of(outputs))
            envelope = Choice(atom, inputs, outputs, picks, shares)
        self.envelopes.append(envelope)
        self.arguments.append(argument)
        return self._of(outputs)


def _evenly_weighted(constraint: Constraint, problem: Problem) -> Penalty:
    """A limit on the count of nonzeros holds under any weights, so use the units."""
    penalty, region = constraint.penalty, problem.region
    if constraint.beta or constraint.size > 1:
        return penalty
    if Cardinality.read(penalty, region.lower, region.upper) is None:
        return penalty
    atom: Any = penalty.h.blocks[0].source
    norms = atom.argument.scaled(1 / Evaluation(problem.units).value(atom.argument))
    g, h = norms.total(), Linear.of(replace(atom, argument=norms))
    return Penalty(g - h, g, h, problem.size)


def _key(atom: Atom) -> Hashable:
    """Norms of the same map are one, though g and h may hold them as two atoms."""
    argument = atom.argument
    if not (isinstance(atom, Norm) and argument.is_affine and argument.blocks):
        return atom
    matrix = argument.matrix(argument.blocks[0].source.size)
    parts = matrix.data, matrix.indices, matrix.indptr, argument.offset
    return atom.size, *(part.tobytes() for part in parts)
