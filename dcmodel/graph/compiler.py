"""From cvxpy expressions to graphs: one rule per kind of atom, entries in C order."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.binary_operators import DivExpression
from cvxpy.atoms.affine.broadcast_to import broadcast_to
from cvxpy.atoms.affine.concatenate import Concatenate
from cvxpy.atoms.affine.diag import diag_mat
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.transpose import transpose
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.vstack import Vstack
from cvxpy.atoms.affine.wraps import Wrap

from dcmodel.arrays import Array, Matrix, dense, selector
from dcmodel.errors import ModelError
from dcmodel.graph.atoms import (
    Entrywise,
    Largest,
    LogSumExp,
    Norm,
    Opaque,
    Quadratic,
)
from dcmodel.graph.cox import Cox
from dcmodel.graph.fusion import add, fuse
from dcmodel.graph.joining import stack
from dcmodel.graph.kronecker import each_column
from dcmodel.graph.linear import Linear
from dcmodel.terms.atoms import (
    CoxLoss,
    CustomLoss,
    Excess,
    Folded,
    TopSum,
    Trimmed,
    whole_number,
)
from dcmodel.terms.formulas import ExcessOf
from dcmodel.terms.functions import Function, Square, function_of

_REARRANGEMENTS = (
    *(index, special_index, cp.reshape, transpose, Promote, broadcast_to),
    *(Hstack, Vstack, Concatenate, diag_mat, cp.upper_tri, Wrap),
)


class Compiler:
    """Compiles expressions at the Parameters' current values, and remembers them."""

    def __init__(self, variables: Mapping[int, Linear]) -> None:
        self._variables = variables
        self._known: dict[int, Linear] = {}
        self._seen: dict[int, cp.Expression] = {}
        self._readers: dict[int, list[int]] = defaultdict(list)

    def forget(self, parameter: cp.Parameter) -> None:
        """Drop what was compiled from a Parameter whose value has changed."""
        for reader in self._readers[parameter.id]:
            self._known.pop(reader, None)

    def __call__(self, e: cp.Expression) -> Linear:
        if id(e) not in self._known:
            self._known[id(e)] = self._compile(e)
            if id(e) not in self._seen:
                self._seen[id(e)] = e  # holding e keeps its id unique
                for parameter in e.parameters():
                    self._readers[parameter.id].append(id(e))
        return self._known[id(e)]

    def _compile(self, e: cp.Expression) -> Linear:
        if isinstance(e, cp.Variable):
            return self._variables[id(e)]
        if e.is_constant():
            return Linear([], _flat(e, e.shape) + np.zeros(e.size))
        linear = self._affine(e) if isinstance(e, AffAtom) else self._nonlinear(e)
        return Linear.of(self.opaque(e, e.size)) if linear is None else linear

    def _spread(self, e: cp.Expression, shape: tuple[int, ...]) -> Linear:
        if e.shape == shape:
            return self(e)
        return self(e).take(np.broadcast_to(_positions(e), shape).ravel())

    def _affine(self, e: cp.Expression) -> Linear | None:
        match e:
            case cp.AddExpression():
                return add([self._spread(arg, e.shape) for arg in e.args])
            case NegExpression():
                return self(e.args[0]).scaled(-1.0)
            case cp.Sum():
                rows = _rows(e)
                return _row_sums(self(e.args[0]).take(rows.ravel()), len(rows))
            case cp.multiply() | DivExpression():
                return self._scaling(e)
            case cp.MulExpression() if max(arg.ndim for arg in e.args) <= 2:
                return self._product(e)
            case _ if isinstance(e, _REARRANGEMENTS):
                return self._rearrangement(e)
        return self._probed(e) if e.is_atom_affine() else None

    def _rearrangement(self, e: cp.Expression) -> Linear:
        """Applied to the positions of its arguments, the atom says where each goes."""
        labels, start = [], 0
        for arg in e.args:
            labels.append(start + _positions(arg))
            start += arg.size
        joined = fuse(stack([self(arg) for arg in e.args]))
        return joined.take(np.ravel(e.numeric(labels)).astype(int))

    def _scaling(self, e: cp.Expression) -> Linear | None:
        term, factor = e.args
        if isinstance(e, cp.multiply) and term.is_constant():
            term, factor = factor, term
        if not factor.is_constant():
            return None
        value = _flat(factor, e.shape)
        if isinstance(e, DivExpression):
            if not np.all(value):
                raise ModelError(f"{e} divides by zero.")
            value = 1 / value
        return self._spread(term, e.shape).scaled(value)

    def _product(self, e: cp.Expression) -> Linear | None:
        left, right = e.args
        if left.is_constant():
            matrix = _matrix(left).reshape(1, -1) if left.ndim < 2 else _matrix(left)
            return self(right).left(each_column(matrix, right.size // matrix.shape[1]))
        if not right.is_constant():
            return None
        # W @ B is the transpose of B.T @ W.T.
        matrix = _matrix(right).reshape(1, -1) if right.ndim < 2 else _matrix(right).T
        copies = left.size // matrix.shape[1]
        product = _transposed(self(left), copies).left(each_column(matrix, copies))
        return _transposed(product, matrix.shape[0])

    def _probed(self, e: cp.Expression) -> Linear:
        """Any other affine atom, from its values at the unit vectors."""
        (term,) = (arg for arg in e.args if not arg.is_constant())
        columns = []
        for entry in range(term.size):
            unit = 1.0 * (_positions(term) == entry)
            values = [unit if arg is term else dense(arg.value) for arg in e.args]
            columns.append(sp.csc_array(np.reshape(dense(e.numeric(values)), (-1, 1))))
        return self(term).left(sp.hstack(columns, format="csc"))

    def _nonlinear(self, e: cp.Expression) -> Linear | None:
        first = e.args[0]
        match e:
            case Folded():
                function = ExcessOf(e.formula) if isinstance(e, Excess) else e.formula
                t, read = self._spread(first, e.shape), partial(_settings, e)
                return _entrywise(function, t, read(), read)
            case CoxLoss():
                return Linear.of(Cox(1, self(first), e.function))
            case CustomLoss():
                return _entrywise(e.function, self(first))
            case Trimmed():
                k, t = whole_number(e.args[1].value), self(first)
                if isinstance(e, TopSum):
                    return _largest(t, 1, k)
                return _largest(t.scaled(-1.0), 1, t.size - k).scaled(-1.0)
            case cp.Power() if e.p.value in (0, 1):
                return self(first) if e.p.value else Linear([], np.ones(e.size))
            case cp.Power() if e.p.value == 2 and _is_two_norm(first):
                return self._squares(first)
            case cp.quad_over_lin() if e.args[1].is_constant():
                if not (divisor := np.asarray(e.args[1].value).item()) > 0:
                    raise ModelError(f"{e} needs a positive denominator.")
                return self._squares(e).scaled(1 / divisor)
            case cp.QuadForm() if e.args[1].is_constant():
                sign = 1.0 if e.is_atom_convex() else -1.0
                atom = Quadratic(1, self(first), sign * _matrix(e.args[1]))
                return Linear.of(atom).scaled(sign)
            case cp.abs():
                return self._absolute(first)
            case cp.maximum() | cp.minimum():
                sign = 1.0 if isinstance(e, cp.maximum) else -1.0
                terms = stack([self._spread(arg, e.shape) for arg in e.args])
                rows = np.arange(terms.size).reshape(-1, e.size).T
                terms = fuse(terms).take(rows.ravel()).scaled(sign)
                return _largest(terms, e.size, 1).scaled(sign)
            case cp.max() | cp.min() | cp.sum_largest():
                sign = -1.0 if isinstance(e, cp.min) else 1.0
                terms = self(first).take(_rows(e).ravel()).scaled(sign)
                return _largest(terms, e.size, getattr(e, "k", 1)).scaled(sign)
            case cp.norm1():
                return _row_sums(self._absolute(first).take(_rows(e).ravel()), e.size)
            case cp.norm_inf():
                return _largest(self._absolute(first).take(_rows(e).ravel()), e.size, 1)
            case cp.log_sum_exp():
                return Linear.of(LogSumExp(e.size, self(first).take(_rows(e).ravel())))
            case _ if _is_two_norm(e):
                return Linear.of(Norm(e.size, self(first).take(_rows(e).ravel())))
        smooth = function_of(e)
        return _entrywise(smooth, self._spread(first, e.shape)) if smooth else None

    def _absolute(self, e: cp.Expression) -> Linear:
        if not e.is_affine() and (e.is_nonneg() or e.is_nonpos()):
            return self(e).scaled(1.0 if e.is_nonneg() else -1.0)
        return Linear.of(Norm(e.size, self(e)))

    def _squares(self, e: cp.Expression) -> Linear:
        """The sums of squares that an atom with an axis reduces its argument to."""
        squares = _entrywise(Square(), self(e.args[0]))
        return _row_sums(squares.take(_rows(e).ravel()), e.size)

    def opaque(self, e: Any, size: int) -> Opaque:
        """An atom or a cone for which there is no rule."""
        constants = tuple(dense(a.value) if a.is_constant() else None for a in e.args)
        argument = stack([self(arg) for arg in e.args if not arg.is_constant()])
        return Opaque(size, argument, e, constants)


def _is_two_norm(e: cp.Expression) -> bool:
    return isinstance(e, cp.Pnorm) and e.p == 2


def _positions(e: cp.Expression) -> Array:
    return np.arange(e.size).reshape(e.shape)


def _transposed(entries: Linear, rows: int) -> Linear:
    return entries.take(np.arange(entries.size).reshape(rows, -1).T.ravel())


def _rows(e: cp.Expression) -> Array:
    """For each output of an atom with an axis, the positions that it reduces."""
    positions = _positions(e.args[0])
    if e.axis is not None and positions.ndim:
        axes = np.atleast_1d(e.axis)
        positions = np.moveaxis(positions, axes, range(-len(axes), 0))
    return positions.reshape(e.size, -1)


def _flat(e: cp.Expression, shape: tuple[int, ...]) -> Any:
    """A constant's value: one number if it is one, or else one per entry of `shape`."""
    while isinstance(e, Promote):
        e = e.args[0]
    value = np.asarray(dense(e.value), dtype=float)
    if value.size == 1:
        return value.ravel()[0]
    return np.broadcast_to(value, shape).ravel()


def _matrix(e: cp.Expression) -> Matrix:
    value = e.value
    if sp.issparse(value) and value.ndim == 2:
        return sp.csc_array(value, dtype=float)
    return np.asarray(dense(value), dtype=float)


def _row_sums(terms: Linear, size: int) -> Linear:
    if size == 1:
        return terms.total()
    return terms.left(selector(np.arange(size).repeat(terms.size // size), size).T)


def _largest(terms: Linear, size: int, k: float) -> Linear:
    if k <= 0:
        return Linear.zero(size)
    if k >= terms.size // size:
        return _row_sums(terms, size)
    if share := k % 1:
        below, above = (_largest(terms, size, int(k) + more) for more in (0, 1))
        return below.scaled(1 - share) + above.scaled(share)
    return Linear.of(Largest(size, terms, int(k)))


def _settings(e: Folded) -> tuple[Any, ...]:
    parameters = tuple(_flat(arg, e.shape) for arg in e.args[1:])
    e.formula.check(*parameters)
    return parameters


def _entrywise(f: Function, u: Linear, *settings: Any) -> Linear:
    if f.rounds_off and len(u.blocks) == 1 and not u.offset.any():
        (block,) = u.blocks
        if isinstance(block.source, Norm) and block.matrix is None:
            u = Linear([replace(block, source=block.source.rounded_off())], u.offset)
    return Linear.of(Entrywise(u.size, u, f, *settings))
