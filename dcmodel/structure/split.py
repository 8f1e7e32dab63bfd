"""Deriving P = g - h from a penalty as it was typed, by one rule per kind of atom."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.binary_operators import DivExpression
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.wraps import Wrap, nonneg_wrap

from dcmodel.errors import ModelError
from dcmodel.structure import products
from dcmodel.structure.chains import as_folded, as_reciprocal, typed_alike
from dcmodel.structure.products import Pair, Part, SizeOf
from dcmodel.terms.atoms import (
    Excess,
    Folded,
    InitialSlope,
    TopSum,
    Trimmed,
    without_cone_form,
)

_BILINEAR = cp.MulExpression, DivExpression, cp.kron, cp.convolve, cp.conv


def split(
    penalty: cp.Expression, size_of: SizeOf = lambda e: np.ones(e.shape)
) -> tuple[cp.Expression, cp.Expression, list[Any]]:
    """Convex g and h with g - h = penalty, and the factors taken to be nonnegative.

    `size_of` balances the factors of each product.
    """
    for fold_minima in (True, False):
        splitter = _Splitter(fold_minima, size_of, [])
        g, h = (_spread(part, penalty.shape) for part in splitter(penalty))
        culprit = without_cone_form(g)
        if culprit is None:
            return g, h, splitter.assumed_nonneg
    raise ModelError(
        f"A folded penalty is negated, multiplied by a variable or put in a maximum, "
        f"which puts {culprit} into g, where no convex solver can handle it. Give "
        "folded penalties nonnegative weights, and combine them by sums or minima."
    )


@dataclass
class _Splitter:
    fold_minima: bool  # min(t, c) is faster folded, but then cannot be negated
    size_of: SizeOf
    assumed_nonneg: list[cp.Expression]
    nonneg_parts: bool = False  # must g and h be nonnegative, so as to be squared?

    def __post_init__(self) -> None:
        self._known: dict[int, tuple[cp.Expression, Pair]] = {}

    @cached_property
    def _nonneg(self) -> _Splitter:
        return self if self.nonneg_parts else replace(self, nonneg_parts=True)

    def __call__(self, e: cp.Expression) -> Pair:
        if id(e) not in self._known:
            self._known[id(e)] = e, self._rule(e)
        return self._known[id(e)][1]

    def _rule(self, e: cp.Expression) -> Pair:
        if e.is_convex() and (not self.nonneg_parts or e.is_nonneg()):
            return e, None
        if e.is_concave() and (not self.nonneg_parts or e.is_nonpos()):
            return None, e.args[0] if isinstance(e, NegExpression) else -e
        if e.is_affine():
            return cp.pos(e), cp.pos(-e)
        match e:
            case Folded():
                t, *settings = e.args
                weight = InitialSlope(*settings, e.formula)
                if not weight.parameters():
                    weight = cp.Constant(weight.value)
                return cp.multiply(weight, t), Excess(*e.args, e.formula)
            case Trimmed():
                t, k = e.args
                if k.parameters() or not 0 < k.value < t.size:
                    return cp.sum(t), TopSum(t, k)
                return cp.sum(t), cp.sum_largest(t, int(k.value))
            case Wrap() | cp.conj() | cp.real():
                return self(e.args[0])
            case NegExpression():
                return self(e.args[0])[::-1]
            case cp.AddExpression():
                terms = [arg for arg in e.args if not arg.is_affine()]
                affine = _add([arg for arg in e.args if arg.is_affine()], e.shape)
                terms += [] if affine is None else [affine]
                gs, hs = zip(*map(self, terms), strict=True)
                return _add(gs, e.shape), _add(hs, e.shape)
            case DivExpression() if not e.args[1].is_constant():
                return self._quotient(e)
            case _ if isinstance(e, _BILINEAR) and any(a.is_constant() for a in e.args):
                return self._multiple(e)
            case cp.multiply():
                return self._product(products.factors_of(e), e.shape)
            case cp.MulExpression():
                return self(products.as_entrywise(e))
            case cp.Prod():
                rows: Any = _reduced_axis_first(e.args[0], e)
                factors = [cp.reshape(row, e.shape, order="C") for row in rows]
                return self._product(factors, e.shape)
            case cp.QuadForm():
                return self(products.as_squares(e, self.size_of))
            case cp.quad_over_lin() if e.args[1].is_constant():
                return self(
                    cp.sum(cp.square(e.args[0]), e.axis, e.keepdims) / e.args[1]
                )
            case AffAtom() if e.is_atom_affine() and e.is_incr(0):
                gs, hs = zip(*map(self, e.args), strict=True)
                return _apply(e, gs), _apply(e, hs)
        folded = as_folded(e, self._signed)
        if folded is not None and (self.fold_minima or not isinstance(e, cp.minimum)):
            return self(folded)
        if isinstance(e, cp.Power) and e.p_used in (2, 4, 8):
            root = e.args[0] if e.p_used == 2 else e.args[0] ** (e.p_used // 2)
            return products.square(self._nonneg(root))
        return self._extremum(e)

    def _signed(self, factor: cp.Expression) -> cp.Expression:
        """A factor of known sign: an unsigned Parameter is taken to be nonnegative."""
        if factor.is_nonneg() or factor.is_nonpos() or not factor.parameters():
            return factor
        self.assumed_nonneg.append(factor)
        return nonneg_wrap(factor)

    def _product(self, factors: list[cp.Expression], shape: tuple[int, ...]) -> Pair:
        if len(factors) == 1:
            return self(_spread(factors[0], shape))
        # Each product of halves doubles the degree of g, so halve evenly.
        middle = len(factors) // 2
        u, v = (
            _spread(reduce(cp.multiply, half), shape)
            for half in (factors[:middle], factors[middle:])
        )
        if typed_alike(u, v):
            return self(cp.square(u))
        s = np.sqrt(self.size_of(u) / self.size_of(v))
        if u.is_affine() and v.is_affine():
            return products.affine_product(u, v, s)
        return products.product(self._nonneg(u), self._nonneg(v), s)

    def _quotient(self, e: cp.Expression) -> Pair:
        if (reciprocal := as_reciprocal(e, self._signed)) is not None:
            return self(reciprocal)
        if not (e.args[1].is_nonneg() and e.args[1].is_concave()):
            raise _no_split(
                e,
                "Its denominator must be concave and nonnegative, as a Variable with "
                "nonneg=True is. Or multiply a constraint through by it.",
            )
        return self(cp.multiply(e.args[0], cp.inv_pos(e.args[1])))

    def _multiple(self, e: cp.Expression) -> Pair:
        constant = [arg.is_constant() for arg in e.args]
        factor, term = e.args[::-1] if constant[1] else e.args
        factor, (g, h) = self._signed(factor), self(term)
        has_sign = factor.is_nonneg() or factor.is_nonpos()
        if isinstance(e, DivExpression) and not has_sign:
            return self(cp.multiply(1 / factor.value, term))

        def times(weight: cp.Expression, part: Part) -> Part:
            if part is None:
                return None
            return e.copy([part, weight] if constant[1] else [weight, part])

        if factor.is_nonneg():
            return times(factor, g), times(factor, h)
        if factor.is_nonpos():
            return times(-factor, h), times(-factor, g)
        up, down = cp.pos(factor), cp.neg(factor)
        return (
            _add([times(up, g), times(down, h)], e.shape),
            _add([times(up, h), times(down, g)], e.shape),
        )

    def _extremum(self, e: cp.Expression) -> Pair:
        first = e.args[0]
        match e:
            case cp.abs():  # |g - h| = 2 max(g, h) - (g + h)
                g, h = self(first)
                larger = cp.maximum(*(0 if part is None else part for part in (g, h)))
                return 2 * larger, _add([g, h], e.shape)
            case cp.norm1():
                return self(cp.sum(cp.abs(first), e.axis, e.keepdims))
            case cp.norm_inf():
                return self(cp.max(cp.abs(first), e.axis, e.keepdims))
            case cp.sum_largest() if first.is_concave() and e.axis is None:
                # The smallest entries of a convex t are all of them, less the largest.
                t, others = self(first)[1], first.size - e.k
                return cp.sum_largest(t, others) if others > 0 else None, cp.sum(t)
            case cp.maximum() | cp.minimum():
                pairs = [self(arg) for arg in e.args]
                g, h = (_as_rows(parts, e.shape) for parts in zip(*pairs, strict=True))
            case cp.max() | cp.min():
                g, h = (_reduced_axis_first(part, e) for part in self(first))
            case _:
                raise _no_split(
                    e,
                    "Known forms: sums, multiples, maxima, minima and absolute values "
                    "of convex and concave terms; products and squares of affine and "
                    "nonnegative convex terms; and a concave nondecreasing function "
                    "of a nonnegative convex term. For any other p(|x|), use "
                    "dc.folded_concave.",
                )
        if isinstance(e, cp.maximum | cp.max):
            parts = _maximum(g, h)
        else:  # min(g - h) = -max(h - g)
            parts = _maximum(h, g)[::-1]
        g, h = (p if p is None else cp.reshape(p, e.shape, order="C") for p in parts)
        return g, h


def _maximum(g: Part, h: Part) -> Pair:
    """max over rows of g - h = max(gₖ + Σ of the other hⱼ) - Σ hⱼ."""
    if h is None:
        return cp.max(g, axis=0), None
    rows = h.shape[0]
    if rows == 1:
        return g, h
    if g is None:
        return cp.sum_largest(h, rows - 1, axis=0), cp.sum(h, axis=0)
    return cp.max(g + (1 - np.eye(rows)) @ h, axis=0), cp.sum(h, axis=0)


def _spread(part: Part, shape: tuple[int, ...]) -> cp.Expression:
    if part is None:
        return cp.Constant(np.zeros(shape))
    return part if part.shape == shape else cp.broadcast_to(part, shape)


def _add(parts: Sequence[Part], shape: tuple[int, ...]) -> Part:
    present = [_spread(part, shape) for part in parts if part is not None]
    return cp.AddExpression(present) if len(present) > 1 else next(iter(present), None)


def _apply(e: cp.Expression, parts: Sequence[Part]) -> Part:
    if all(part is None for part in parts):
        return None
    return e.copy([_spread(p, arg.shape) for p, arg in zip(parts, e.args, strict=True)])


def _as_rows(parts: Sequence[Part], shape: tuple[int, ...]) -> Part:
    if all(part is None for part in parts):
        return None
    return cp.vstack([cp.vec(_spread(part, shape), order="C") for part in parts])


def _reduced_axis_first(part: Part, e: cp.Expression) -> Part:
    if part is None:
        return None
    if e.axis is not None:
        axes = np.atleast_1d(e.axis) % part.ndim
        part = cp.transpose(part, [*axes, *np.setdiff1d(range(part.ndim), axes)])
    return cp.reshape(part, (part.size // e.size, e.size), order="C")


def _no_split(e: cp.Expression, remedy: str) -> ModelError:
    return ModelError(
        f"The term {e} has no known split into g - h, where it stands. {remedy}"
    )
