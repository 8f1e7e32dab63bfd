"""From cvxpy expressions to graphs: one rule per kind of atom, entries in C order."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial, reduce
from math import prod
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
from scipy.special import xlogy

from dcmodel.arrays import Array, Matrix, dense, selector
from dcmodel.errors import ModelError
from dcmodel.graph.atoms import (
    Entrywise,
    Largest,
    LogSumExp,
    Norm,
    Opaque,
    Product,
    Quadratic,
)
from dcmodel.graph.cox import Cox
from dcmodel.graph.fusion import add, fuse
from dcmodel.graph.homogeneous import GeometricMean, MatrixFraction, Perspective, PNorm
from dcmodel.graph.joining import stack
from dcmodel.graph.kronecker import each_column
from dcmodel.graph.linear import Linear
from dcmodel.graph.spectral import (
    LargestEigenvalues,
    LargestSingularValues,
    LogDet,
    MatrixEntropy,
    TraceOfInverse,
)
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
from dcmodel.terms.functions import (
    Entropy,
    Function,
    Huber,
    Log,
    Power,
    Square,
    function_of,
)

REARRANGEMENTS = (
    *(index, special_index, cp.reshape, transpose, Promote, broadcast_to),
    *(Hstack, Vstack, Concatenate, diag_mat, cp.upper_tri, Wrap, cp.conj, cp.real),
)
_TRACES = {
    cp.log_det: LogDet,
    cp.tr_inv: TraceOfInverse,
    cp.von_neumann_entr: MatrixEntropy,
}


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
        if e.size == 1:
            return self(e).take(np.zeros(prod(shape), int))
        return self(e).take(np.broadcast_to(positions_of(e), shape).ravel())

    def _affine(self, e: cp.Expression) -> Linear | None:
        match e:
            case cp.AddExpression():
                return add([self._spread(arg, e.shape) for arg in e.args])
            case NegExpression():
                return self(e.args[0]).scaled(-1.0)
            case cp.Sum():
                rows = _rows(e)
                return _row_sums(self(e.args[0]).take(rows.ravel()), len(rows))
            case cp.Trace():
                return _traces(self(e.args[0]), e.args[0])
            case cp.multiply() | DivExpression():
                return self._scaling(e)
            case cp.MulExpression() if not any(arg.is_constant() for arg in e.args):
                pairs = zip(e.args, paired_entries(e), strict=True)
                terms = _times(*(self(arg).take(at.ravel()) for arg, at in pairs))
                return _row_sums(terms, e.size)
            case cp.MulExpression() if max(arg.ndim for arg in e.args) <= 2:
                return self._product(e)
            case _ if isinstance(e, REARRANGEMENTS):
                return self._rearrangement(e)
        return self._probed(e) if e.is_atom_affine() else None

    def _rearrangement(self, e: cp.Expression) -> Linear:
        """Applied to the positions of its arguments, the atom says where each goes."""
        labels, start = [], 0
        for arg in e.args:
            labels.append(start + positions_of(arg))
            start += arg.size
        joined = fuse(stack([self(arg) for arg in e.args]))
        return joined.take(np.ravel(e.numeric(labels)).astype(int))

    def _scaling(self, e: cp.Expression) -> Linear | None:
        term, factor = e.args
        if isinstance(e, cp.multiply) and term.is_constant():
            term, factor = factor, term
        if not factor.is_constant():
            term, factor = (self._spread(arg, e.shape) for arg in e.args)
            if isinstance(e, DivExpression):  # which is split only if factor >= 0
                factor = _entrywise(Power(-1), factor)
            return _times(term, factor)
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
            unit = 1.0 * (positions_of(term) == entry)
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
            case cp.Power() if e.p_used in (0, 1):
                return self(first) if e.p_used else Linear([], np.ones(e.size))
            case cp.Power() if e.p_used == 2 and _is_two_norm(first):
                return self._squares(first)
            case cp.quad_over_lin() if e.args[1].is_constant():
                if not (divisor := np.asarray(e.args[1].value).item()) > 0:
                    raise ModelError(f"{e} needs a positive denominator.")
                return self._squares(e).scaled(1 / divisor)
            case cp.QuadForm() if not (e.is_atom_convex() or e.is_atom_concave()):
                return _times(self(first), self(first).left(_matrix(e.args[1]))).total()
            case cp.QuadForm():
                sign = 1.0 if e.is_atom_convex() else -1.0
                atom = Quadratic(1, self(first), sign * _matrix(e.args[1]))
                return Linear.of(atom).scaled(sign)
            case cp.Prod():
                return reduce(_times, map(self(first).take, _rows(e).T))
            case cp.abs():
                return self._absolute(first)
            case cp.maximum() | cp.minimum():
                sign = 1.0 if isinstance(e, cp.maximum) else -1.0
                terms = _side_by_side(*(self._spread(arg, e.shape) for arg in e.args))
                return _largest(terms.scaled(sign), e.size, 1).scaled(sign)
            case cp.max() | cp.min() | cp.sum_largest():
                sign = -1.0 if isinstance(e, cp.min) else 1.0
                terms = self(first).take(_rows(e).ravel()).scaled(sign)
                return _largest(terms, e.size, getattr(e, "k", 1)).scaled(sign)
            case cp.cummax():
                return _running_maximum(self(first), positions_of(first), e.axis)
            case cp.dotsort():
                return _sorted_sum(self(first), np.ravel(dense(e.args[1].value)))
            case cp.norm1():
                return _row_sums(self._absolute(first).take(_rows(e).ravel()), e.size)
            case cp.norm_inf():
                return _largest(self._absolute(first).take(_rows(e).ravel()), e.size, 1)
            case cp.log_sum_exp():
                return Linear.of(LogSumExp(e.size, self(first).take(_rows(e).ravel())))
            case _ if _is_two_norm(e):
                return Linear.of(Norm(e.size, self(first).take(_rows(e).ravel())))
        if smooth := function_of(e):
            return _entrywise(smooth, self._spread(first, e.shape))
        return self._homogeneous(e) or self._spectral(e)

    def _homogeneous(self, e: cp.Expression) -> Linear | None:
        first, last = e.args[0], e.args[-1]

        def perspective(f: Function, shape: tuple[int, ...]) -> Linear:
            return _perspective(f, *(self._spread(arg, shape) for arg in e.args))

        match e:
            case cp.Pnorm():
                return Linear.of(PNorm(e.size, self(first).take(_rows(e).ravel()), e.p))
            case cp.GeoMean():
                rows, weights = _weighted_rows(e)
                terms = self(first).take(rows.ravel())
                if len(weights) == 1:
                    return terms
                return Linear.of(GeometricMean(e.size, terms, weights))
            case cp.quad_over_lin():
                terms = perspective(Square(), first.shape)
                return _row_sums(terms.take(_rows(e).ravel()), e.size)
            case cp.HuberPerspectiveAtom():
                return perspective(Huber(float(e.M.value)), e.shape)
            case cp.rel_entr() | cp.kl_div():
                x, y = (self._spread(arg, e.shape) for arg in e.args)
                entropy = _relative_entropy(x, y)
                return entropy if isinstance(e, cp.rel_entr) else entropy + y - x
            case cp.MatrixFrac() if last.is_constant():
                values, vectors = np.linalg.eigh(P := dense(last.value))
                if not (values[0] > 0 and np.allclose(P, P.T, atol=0)):
                    raise ModelError(f"{e} needs a symmetric positive definite matrix.")
                return self(cp.sum_squares((vectors / np.sqrt(values)).T @ first))
            case cp.MatrixFrac():
                both = stack([self(first), self(last)])
                return Linear.of(MatrixFraction(1, both, last.shape[0]))
        return None

    def _spectral(self, e: cp.Expression) -> Linear | None:
        matrix, shape = self(e.args[0]), e.args[0].shape

        def top(k: int) -> Linear:
            if k < shape[-1]:
                return Linear.of(LargestEigenvalues(e.size, matrix, k))
            return _traces(matrix, e.args[0])

        match e:
            case cp.lambda_max():
                return _interpolated(top, getattr(e, "k", 1), e.size)
            case cp.sigma_max() | cp.normNuc() if matrix.size in (*shape, 1):
                return Linear.of(Norm(1, matrix))
            case cp.sigma_max() | cp.normNuc():
                k = min(shape) if isinstance(e, cp.normNuc) else 1
                return Linear.of(LargestSingularValues(1, matrix, k, shape[0]))
        trace = _TRACES.get(type(e))
        return Linear.of(trace(1, matrix)) if trace else None

    def _absolute(self, e: cp.Expression) -> Linear:
        if not e.is_affine() and (e.is_nonneg() or e.is_nonpos()):
            return self(e).scaled(1.0 if e.is_nonneg() else -1.0)
        return Linear.of(Norm(e.size, self(e)))

    def _squares(self, e: cp.Expression) -> Linear:
        """The sums of squares that an atom with an axis reduces its argument to."""
        terms = self(e.args[0])
        if e.size == 1:
            return _entrywise(Square(), terms.unshuffled()).total()
        squares = _entrywise(Square(), terms)
        return _row_sums(squares.take(_rows(e).ravel()), e.size)

    def opaque(self, e: Any, size: int) -> Opaque:
        """An atom or a cone for which there is no rule."""
        # A cone of constants alone keeps them as its argument, to have one.
        fixed = [a.is_constant() and bool(e.variables()) for a in e.args]
        pairs = list(zip(e.args, fixed, strict=True))
        constants = tuple(dense(a.value) if is_fixed else None for a, is_fixed in pairs)
        argument = stack([self(a) for a, is_fixed in pairs if not is_fixed])
        return Opaque(size, argument, e, constants)


def paired_entries(product: cp.MulExpression) -> list[Array]:
    """For each entry of a matrix product, the entries of each factor that it pairs."""
    left, right = map(positions_of, product.args)
    rows, columns = np.atleast_2d(left, right.mT if right.ndim > 1 else right)
    pairs = np.broadcast_arrays(rows[..., None, :], columns[..., None, :, :])
    return [entries.reshape(product.size, -1) for entries in pairs]


def _is_two_norm(e: cp.Expression) -> bool:
    return isinstance(e, cp.Pnorm) and e.p == 2


def positions_of(e: cp.Expression) -> Array:
    return np.arange(e.size).reshape(e.shape)


def _transposed(entries: Linear, rows: int) -> Linear:
    return entries.take(np.arange(entries.size).reshape(rows, -1).T.ravel())


def _rows(e: cp.Expression) -> Array:
    """For each output of an atom with an axis, the positions that it reduces."""
    positions = positions_of(e.args[0])
    if e.axis is not None and positions.ndim:
        axes = np.atleast_1d(e.axis)
        positions = np.moveaxis(positions, axes, range(-len(axes), 0))
    return positions.reshape(e.size, -1)


def _weighted_rows(mean: cp.GeoMean) -> tuple[Array, tuple[Any, ...]]:
    """`_rows` and the positive weights, which cvxpy lists in Fortran order."""
    positions, (given, *_) = positions_of(mean.args[0]), mean.get_data()
    axes = np.arange(positions.ndim) if mean.axis is None else np.atleast_1d(mean.axis)
    rows = np.moveaxis(positions, axes[::-1].tolist(), range(-len(axes), 0))
    rows = rows.reshape(mean.size, -1)[:, slice(None) if given is None else given > 0]
    return rows[:, np.flatnonzero(mean.w)], tuple(filter(None, mean.w))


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


def _traces(entries: Linear, matrices: cp.Expression) -> Linear:
    diagonals = positions_of(matrices).diagonal(axis1=-2, axis2=-1)
    return _row_sums(entries.take(diagonals.ravel()), prod(matrices.shape[:-2]))


def _side_by_side(*columns: Linear) -> Linear:
    """The rows of a matrix with these columns, end to end."""
    whole = fuse(stack(columns))
    return whole.take(np.arange(whole.size).reshape(len(columns), -1).T.ravel())


def _times(left: Linear, right: Linear) -> Linear:
    return Linear.of(Product(left.size, _side_by_side(left, right)))


def _perspective(f: Function, x: Linear, y: Linear) -> Linear:
    return Linear.of(Perspective(x.size, _side_by_side(x, y), f))


def _relative_entropy(x: Linear, y: Linear) -> Linear:
    """x log(x / y). For counts x, of which some are 0, it is smooth in y."""
    if x.blocks or (x.offset < 0).any():
        return _perspective(Entropy(), x, y).scaled(-1.0)
    result = Linear([], xlogy(x.offset, x.offset))
    if len(at := np.flatnonzero(x.offset)):
        logs = _entrywise(Log(0), y.take(at))
        result -= logs.left(selector(at, x.size, x.offset[at]).T)
    return result


def _interpolated(top: Callable[[int], Linear], k: float, size: int) -> Linear:
    """The sum of the k largest of something, where k need not be whole."""
    below = top(int(k)) if k >= 1 else Linear.zero(size)
    if share := k % 1:
        return below.scaled(1 - share) + top(int(k) + 1).scaled(share)
    return below


def _largest(terms: Linear, size: int, k: float) -> Linear:
    def top(k: int) -> Linear:
        if k < terms.size // size:
            return Linear.of(Largest(size, terms, k))
        return _row_sums(terms, size)

    return _interpolated(top, k, size)


def _sorted_sum(terms: Linear, weights: Array) -> Linear:
    """Σ of the i-th largest term times the i-th largest weight, padded with zeros."""
    weights = np.sort(np.pad(weights, (0, terms.size - len(weights))))[::-1]
    drops = -np.diff(weights, append=0.0)
    sums = [_largest(terms, 1, k + 1).scaled(d) for k, d in enumerate(drops) if d]
    return add([Linear.zero(), *sums])


def _running_maximum(terms: Linear, positions: Array, axis: int | None) -> Linear:
    """By doubling: each pass makes every maximum look twice as far back."""
    lines = positions.ravel() if axis is None else np.moveaxis(positions, axis, 0)
    for shift in 2 ** np.arange((len(lines) - 1).bit_length()):
        later, earlier = lines[shift:].ravel(), lines[:-shift].ravel()
        rows = terms.take(np.c_[later, earlier].ravel())
        order = np.arange(terms.size)
        order[later] = terms.size + np.arange(len(later))
        terms = stack([terms, _largest(rows, len(later), 1)]).take(order)
    return terms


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
