"""Deriving P = g - h from a penalty as it was typed, by one rule per kind of atom."""

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.binary_operators import DivExpression
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.wraps import Wrap, nonneg_wrap

from dcmodel.errors import ModelError
from dcmodel.structure.chains import as_folded, as_reciprocal
from dcmodel.terms.atoms import (
    Excess,
    Folded,
    InitialSlope,
    TopSum,
    Trimmed,
    without_cone_form,
)

type Part = cp.Expression | None  # None is zero
Pair = tuple[Part, Part]


def split(penalty: cp.Expression) -> tuple[cp.Expression, cp.Expression, list[Any]]:
    """Convex g and h with g - h = penalty, and the factors taken to be nonnegative."""
    for fold_minima in (True, False):
        splitter = _Splitter(fold_minima)
        g, h = (cp.Constant(0.0) if p is None else p for p in splitter(penalty))
        culprit = without_cone_form(g)
        if culprit is None:
            return g, h, splitter.assumed_nonneg
    raise ModelError(
        f"The penalty negates a folded penalty, or takes a maximum of one, which puts "
        f"{culprit} into g, where no convex solver can handle it. Give folded "
        "penalties nonnegative weights, and combine them by sums or minima."
    )


class _Splitter:
    def __init__(self, fold_minima: bool) -> None:
        # min(t, c) is faster as a folded penalty, but then cannot be negated.
        self.fold_minima = fold_minima
        self.assumed_nonneg: list[cp.Expression] = []
        self._known: dict[int, tuple[cp.Expression, Pair]] = {}

    def __call__(self, e: cp.Expression) -> Pair:
        if id(e) not in self._known:
            self._known[id(e)] = e, self._rule(e)
        return self._known[id(e)][1]

    def _rule(self, e: cp.Expression) -> Pair:
        if e.is_convex():
            return e, None
        if e.is_concave():
            return None, e.args[0] if isinstance(e, NegExpression) else -e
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
            case Wrap():
                return self(e.args[0])
            case NegExpression():
                return self(e.args[0])[::-1]
            case cp.AddExpression():
                gs, hs = zip(*map(self, e.args), strict=True)
                return _add(gs, e.shape), _add(hs, e.shape)
            case cp.MulExpression() | DivExpression():
                return self._product(e)
            case AffAtom() if e.is_atom_affine() and e.is_incr(0):
                gs, hs = zip(*map(self, e.args), strict=True)
                return _apply(e, gs), _apply(e, hs)
        folded = as_folded(e, self._signed)
        if folded is not None and (self.fold_minima or not isinstance(e, cp.minimum)):
            return self(folded)
        return self._extremum(e)

    def _signed(self, factor: cp.Expression) -> cp.Expression:
        """A factor of known sign: an unsigned Parameter is taken to be nonnegative."""
        if factor.is_nonneg() or factor.is_nonpos() or not factor.parameters():
            return factor
        self.assumed_nonneg.append(factor)
        return nonneg_wrap(factor)

    def _product(self, e: cp.Expression) -> Pair:
        constant = [arg.is_constant() for arg in e.args]
        if isinstance(e, DivExpression) and not constant[1]:
            reciprocal = as_reciprocal(e, self._signed)
            if reciprocal is not None:
                return self(reciprocal)
        if not constant[1] and (not constant[0] or isinstance(e, DivExpression)):
            raise _no_split(e, "Write xy as (square(x + y) - square(x - y)) / 4.")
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
                    "of convex and concave terms, and a concave nondecreasing function "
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
        f"The penalty's term {e} is neither convex nor concave, and has no known split "
        f"into g - h. {remedy}"
    )
