"""A sum of smooth losses of affine maps, however it was typed, and its derivatives."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dcmodel.arrays import Array, support_of
from dcmodel.graph.atoms import ROUNDING, Entrywise
from dcmodel.graph.linear import Block, Input, Linear
from dcmodel.problem.losses import Curvature, SmoothLoss, smooth_loss
from dcmodel.problem.operators import Columns, Design, Operator
from dcmodel.terms.functions import Square


class Term(NamedTuple):
    """loss(design @ x + offset)."""

    loss: SmoothLoss
    design: Operator
    offset: Array


@dataclass(frozen=True, eq=False)
class Smooth:
    """Σ terms + ½ xᵀ(gram + diag(ridge))x + linear @ x.

    The constant is left out, since it may be large enough to hide every change. Only a
    working set has a `gram`, which stands there for the quadratic terms.
    """

    terms: Sequence[Term]
    ridge: Array
    linear: Array
    gram: Array | None = None

    @staticmethod
    def recognise(function: Linear, size: int) -> Smooth | None:
        terms, (ridge, linear) = [], np.zeros((2, size))
        for block in function.blocks:
            atom: Any = block.source
            weight = block.pull(np.ones(1))
            if isinstance(atom, Input):
                linear += weight
            elif (diagonal := ridge_of(block, size)) is not None:
                ridge += diagonal
            elif not (atom.argument.is_affine and atom.argument.blocks):
                return None
            else:
                if (loss := smooth_loss(atom, weight)) is None:
                    return None
                if weight.any():
                    design = atom.argument
                    terms.append(Term(loss, Design(design), design.offset))
        return Smooth(terms, ridge, linear)

    @cached_property
    def is_quadratic(self) -> bool:
        return all(term.loss.is_quadratic for term in self.terms)

    @property
    def samples(self) -> int:
        return sum(len(term.offset) for term in self.terms)

    def __add__(self, other: Smooth) -> Smooth:
        terms = [*self.terms, *other.terms]
        return Smooth(terms, self.ridge + other.ridge, self.linear + other.linear)

    def tilted(self, slope: Array | float) -> Smooth:
        """This function less slope @ x."""
        return Smooth(self.terms, self.ridge, self.linear - slope, self.gram)

    def take(self, wanted: Array) -> Smooth:
        """As a function of x[wanted], with the other entries at zero."""
        terms = [Term(loss, A.take(wanted), b) for loss, A, b in self.terms]
        gram = None if self.gram is None else self.gram[wanted].take(wanted, 1)
        return Smooth(terms, self.ridge[wanted], self.linear[wanted], gram)

    def at(self, x: Array) -> Expansion:
        return Expansion(self, x)

    def value(self, x: Array) -> float:
        return float(self.at(x).value)

    def gradient(self, x: Array) -> Array:
        return self.at(x).gradient


def ridge_of(block: Block, size: int) -> Array | None:
    """The diagonal of a term's Hessian, if it is a sum of squares of entries of x."""
    atom = block.source
    if not (isinstance(atom, Entrywise) and isinstance(atom.function, Square)):
        return None
    inner = atom.argument
    if not (inner.blocks and inner.blocks[0].matrix is None and inner.selection):
        return None
    index, scale = inner.selection
    return np.bincount(index, 2 * block.pull(np.ones(1)) * scale**2, size)


class Expansion:
    """A smooth function at x. But for the Hessian, each row of a matrix is an x."""

    def __init__(self, function: Smooth, x: Array) -> None:
        self.function, self.x = function, x
        self.predictors = [A.apply(x) + b for _, A, b in function.terms]
        self.direct = function.ridge * x + function.linear  # the gradient, less terms'
        if function.gram is not None:
            self.direct += x @ function.gram
        if not function.terms:
            self.gradient, self.curvatures = self.direct, []

    @cached_property
    def losses(self) -> list[Array]:
        pairs = zip(self.function.terms, self.predictors, strict=True)
        return [term.loss.value(u) for term, u in pairs]

    @cached_property
    def slopes(self) -> list[Array]:
        pairs = zip(self.function.terms, self.predictors, strict=True)
        return [term.loss.slope(u) for term, u in pairs]

    @property
    def value(self) -> Array:
        direct = np.vecdot(self.direct + self.function.linear, self.x) / 2
        return sum(self.losses, direct)

    @cached_property
    def gradient(self) -> Array:
        total = self.direct
        for term, slope in zip(self.function.terms, self.slopes, strict=True):
            total = total + term.design.pull(slope)
        return total

    @cached_property
    def curvatures(self) -> list[Curvature]:
        pairs = zip(self.function.terms, self.predictors, strict=True)
        return [term.loss.curvature(u) for term, u in pairs]

    def hessian(self, columns: Array) -> Hessian:
        """In the entries x[columns]."""
        return Hessian(self.function.take(columns), self.curvatures)

    def sensitivity(self, wanted: Array) -> Array:
        """For the wanted entries, the size of the terms that add up to the gradient."""
        f, x, support = self.function, self.x, support_of(self.x)
        total = (1 + ROUNDING) * np.abs(f.ridge[wanted] * x[wanted])
        total += np.abs(f.linear[wanted])
        for (loss, A, b), u in zip(f.terms, self.predictors, strict=True):
            magnitude = abs(A.take(support)).apply(np.abs(x[support])) + np.abs(b)
            shape = len(loss.weight), -1
            inner = loss.atom.sensitivity(u.reshape(shape), magnitude.reshape(shape))
            total += abs(A.take(wanted)).pull((loss.weight[:, None] * inner).ravel())
        return total


class Hessian:
    """Σ AᵀHA + gram + diag(ridge) on some columns: as a matrix, or by products."""

    def __init__(self, function: Smooth, curvatures: list[Curvature]) -> None:
        self.ridge, self.gram = function.ridge, function.gram
        designs: list[Any] = [term.design for term in function.terms]
        self.parts: list[tuple[Columns, Curvature]]
        self.parts = list(zip(designs, curvatures, strict=True))

    @property
    def is_sparse(self) -> bool:
        return self.gram is None and all(A.is_sparse for A, _ in self.parts)

    def matrix(self) -> Array:
        size = len(self.ridge)
        total = np.zeros((size, size)) if self.gram is None else self.gram.copy()
        total.flat[:: size + 1] += self.ridge
        for A, curvature in self.parts:
            total += curvature.on(A)
        return total

    def times(self, v: Array) -> Array:
        total = self.ridge * v
        if self.gram is not None:
            total += self.gram @ v
        for A, curvature in self.parts:
            total += A.pull(curvature.times(A.apply(v)))
        return total

    def diagonal(self) -> Array:
        """Exact for sums over samples, and otherwise of the right size."""
        total = self.ridge if self.gram is None else self.ridge + self.gram.diagonal()
        return sum((A.squares(H.diagonal) for A, H in self.parts), total)
