"""Splits of products and squares, all from 4uv = (u + v)² - (u - v)²."""

from collections.abc import Callable

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from dcmodel.arrays import Array
from dcmodel.graph.compiler import paired_entries

type Part = cp.Expression | None  # None is zero
type Pair = tuple[Part, Part]
type SizeOf = Callable[[cp.Expression], Array]  # each entry's typical magnitude, > 0


def affine_product(u: cp.Expression, v: cp.Expression, s: Array) -> Pair:
    """uv = ((u/s + sv)² - (u/s - sv)²) / 4, tightest if u/s and sv are alike."""
    u, v = cp.multiply(0.5 / s, u), cp.multiply(0.5 * s, v)
    return cp.square(u + v), cp.square(u - v)


def product(u: Pair, v: Pair, s: Array) -> Pair:
    """(a - b)(c - d) = ((a + c)² + (b + d)² - (a + d)² - (b + c)²) / 2.

    The parts are convex and nonnegative, so the squares are too.
    """
    a, b = (_times(0.5**0.5 / s, part) for part in u)
    c, d = (_times(0.5**0.5 * s, part) for part in v)
    return _total(_square(a, c), _square(b, d)), _total(_square(a, d), _square(b, c))


def square(u: Pair) -> Pair:
    """(a - b)² = 2a² + 2b² - (a + b)², for convex and nonnegative a and b."""
    a, b = u
    squares = _total(_square(a), _square(b))
    if a is None or b is None:
        return squares, None
    if a.is_constant() or b.is_constant():
        return squares, 2 * cp.multiply(a, b)
    return _times(2.0, squares), _square(a, b)


def _total(*parts: Part) -> Part:
    present = [part for part in parts if part is not None]
    return sum(present[1:], present[0]) if present else None


def _square(*parts: Part) -> Part:
    return None if (total := _total(*parts)) is None else cp.square(total)


def _times(factor: Array | float, part: Part) -> Part:
    return None if part is None else cp.multiply(factor, part)


def factors_of(e: cp.Expression) -> list[cp.Expression]:
    """The factors of an entrywise product, however it was bracketed."""
    if isinstance(e, cp.multiply) and not any(arg.is_constant() for arg in e.args):
        return [factor for arg in e.args for factor in factors_of(arg)]
    return [e]


def as_entrywise(e: cp.MulExpression) -> cp.Expression:
    """A matrix product as sums of entrywise products."""
    if all(arg.ndim == 1 for arg in e.args):
        return cp.sum(cp.multiply(*e.args))
    pairs = zip(e.args, paired_entries(e), strict=True)
    terms = cp.multiply(*(cp.vec(arg, order="C")[at] for arg, at in pairs))
    return cp.reshape(cp.sum(terms, axis=1), e.shape, order="C")


def as_squares(form: cp.QuadForm, size_of: SizeOf) -> cp.Expression:
    """An indefinite xᵀQx in terms that have a split."""
    x, Q = cp.vec(form.args[0], order="C"), form.args[1]
    if Q.parameters() or not x.is_affine():
        return x @ (Q @ x)
    if sp.issparse(Q.value):  # whose eigenvectors would be dense
        i, j, q = sp.find(sp.triu(Q.value))
        return cp.sum(cp.multiply(cp.multiply(np.where(i < j, 2 * q, q), x[i]), x[j]))
    units = size_of(x)
    values, vectors = np.linalg.eigh(units[:, None] * Q.value * units)
    rows = np.sqrt(np.abs(values))[:, None] * vectors.T / units
    sides = [(sign, rows[sign * values > 0]) for sign in (1, -1)]
    return sum(sign * cp.sum_squares(R @ x) for sign, R in sides if len(R))
