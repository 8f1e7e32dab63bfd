"""Recognising a folded penalty in a typed formula such as log1p(abs(w) / eps)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.binary_operators import DivExpression
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.unary_operators import NegExpression

from dcmodel.terms.atoms import Folded
from dcmodel.terms.formulas import Chain
from dcmodel.terms.functions import Clip, Function, function_of

Signer = Callable[[cp.Expression], cp.Expression]


class _Scaled(NamedTuple):
    """factor * core + shift, entry by entry, with constant factor and shift."""

    core: cp.Expression
    factor: cp.Expression
    shift: cp.Expression

    def of(self, value: Any) -> cp.Expression:
        return cp.multiply(self.factor, value) + self.shift


def _scalar(e: cp.Expression) -> cp.Expression:
    return e.args[0] if isinstance(e, Promote) else e


def _peel(e: cp.Expression, signed: Signer) -> _Scaled:
    constants = [_scalar(arg) for arg in e.args if arg.is_constant()]
    others = [arg for arg in e.args if not arg.is_constant()]
    factor, shift = cp.Constant(1.0), cp.Constant(0.0)
    if isinstance(e, NegExpression):
        factor = -factor
    elif isinstance(e, cp.AddExpression) and constants:
        shift = sum(constants[1:], constants[0])
    elif isinstance(e, cp.multiply) and constants:
        factor = signed(constants[0])
    elif isinstance(e, DivExpression) and e.args[1].is_constant():
        factor = 1 / signed(constants[0])
    else:
        return _Scaled(e, factor, shift)
    inner = _peel(sum(others[1:], others[0]), signed)
    outer = _Scaled(e, factor, shift)
    return _Scaled(inner.core, cp.multiply(factor, inner.factor), outer.of(inner.shift))


def as_folded(e: cp.Expression, signed: Signer) -> cp.Expression | None:
    """e as constant ± p(t), if p is concave and nondecreasing, and t >= 0 is convex.

    A convex nonincreasing function counts too, as the negative of one.
    """
    links: list[tuple[cp.Expression, Function, _Scaled]] = []
    t, base = e, 0.0
    while not (links and t.is_convex() and t.is_nonneg()):
        function, argument = function_of(t), t.args[0] if t.args else None
        varying = [arg for arg in t.args if not arg.is_constant()]
        if isinstance(t, cp.minimum) and len(t.args) == 2 and len(varying) == 1:
            # min(u, c) = c + min(u - c, 0); only the outermost may shift by c
            (base,) = (_scalar(arg) for arg in t.args if arg.is_constant())
            function = None if links else Clip()
            argument = varying[0] - base
        if function is None or (t.parameters() and _has_varying_shape(t)):
            return None
        links.append((t, function, _peel(argument, signed)))
        t = links[-1][2].core

    def rebuilt(value: cp.Expression) -> cp.Expression:
        for atom, function, scaled in reversed(links):
            inner = scaled.of(value)
            value = cp.minimum(inner, 0) if function == Clip() else atom.copy([inner])
        return value

    # Applied to a concave function, only a nondecreasing concave one stays concave.
    trial = rebuilt(cp.sqrt(cp.Variable(t.shape)))
    if not (trial.is_concave() or trial.is_convex()):
        return None
    sign = 1 if trial.is_concave() else -1
    formula = Chain([function for _, function, _ in reversed(links)], sign, str(e))
    settings = [_evaluated(p) for *_, scaled in reversed(links) for p in scaled[1:]]
    folded = Folded(t, *settings, formula)
    with np.errstate(all="ignore"):
        if not any(setting.parameters() for setting in settings):
            formula.check(*(setting.value for setting in settings))
    at_zero = _evaluated(base + rebuilt(cp.Constant(0.0)))
    signed_fold = folded if sign > 0 else -folded
    return signed_fold if at_zero.is_zero() else at_zero + signed_fold


def _evaluated(constant: cp.Expression) -> cp.Expression:
    return constant if constant.parameters() else cp.Constant(constant.value)


def _has_varying_shape(atom: cp.Expression) -> bool:
    """Is the exponent or the threshold of the atom a Parameter?"""
    return any(
        isinstance(d, cp.Expression) and d.parameters() for d in atom.get_data() or ()
    )


def as_reciprocal(e: cp.Expression, signed: Signer) -> cp.Expression | None:
    """(a t + b) / (c t + d) as a/c + (b - a d/c) / (c t + d), for c, d, t >= 0."""
    top, bottom = _peel(e.args[0], signed), _peel(e.args[1], signed)
    shift = signed(bottom.shift)
    if not all(part.is_nonneg() for part in (bottom.core, bottom.factor, shift)):
        return None
    reciprocal = cp.inv_pos(bottom._replace(shift=shift).of(bottom.core))
    if e.args[0].is_constant():
        return cp.multiply(e.args[0], reciprocal)
    if not typed_alike(top.core, bottom.core):
        return None
    limit = top.factor / bottom.factor
    return limit - cp.multiply(cp.multiply(limit, shift) - top.shift, reciprocal)


def typed_alike(a: Any, b: Any) -> bool:
    """Were the two expressions typed alike?"""
    if a is b or type(a) is not type(b) or a.shape != b.shape:
        return a is b
    if isinstance(a, cp.Constant):
        return not abs(a.value - b.value).max()
    alike = len(a.args) == len(b.args) > 0 and repr(a.get_data()) == repr(b.get_data())
    alike = alike and all(map(typed_alike, a.args, b.args, strict=False))
    return alike and str(a) == str(b)
