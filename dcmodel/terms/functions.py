"""Scalar functions, applied entry by entry: the value and two derivatives of each."""

from fractions import Fraction
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.wraps import nonneg_wrap
from scipy.special import entr, expit

from dcmodel.arrays import Array


class Function:
    """f(u; parameters), with one value of each parameter per entry."""

    sign = 1  # +1 if convex, -1 if concave
    kinked = False  # may the slope jump?
    straight = False  # is it piecewise linear?
    rounds_off = False  # is f'(0) = 0, so that f(|u|) is smooth?
    everywhere = False  # is it finite, with a continuous slope, on the whole line?
    tails: tuple[int, ...] = ()  # sides on which it nears a line but never meets it

    def value(self, u: Array, *parameters: Any) -> Array:
        raise NotImplementedError

    def slope(self, u: Array, *parameters: Any) -> Array:
        """f'(u); at a kink, from the right."""
        raise NotImplementedError

    def curvature(self, u: Array, *parameters: Any) -> Array:
        return np.zeros_like(u)

    def express(self, u: cp.Expression, unit: float, *parameters: Any) -> cp.Expression:
        """f(unit * u) in cvxpy, with the unit taken outside where f allows it."""
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        """Equal functions can be applied together, whatever they are called."""
        if type(other) is not type(self):
            return False
        unnamed = {"name": None}
        return vars(other) | unnamed == vars(self) | unnamed

    def __hash__(self) -> int:
        return hash(type(self))


class Square(Function):
    rounds_off = everywhere = True

    def value(self, u: Array, *_: Any) -> Array:
        return u * u

    def slope(self, u: Array, *_: Any) -> Array:
        return 2 * u

    def curvature(self, u: Array, *_: Any) -> Array:
        return np.full_like(u, 2.0)

    def express(self, u: cp.Expression, unit: float, *_: Any) -> cp.Expression:
        return unit**2 * cp.square(u)


class Power(Function):
    """uᵖ. Give a rational p as an int or a Fraction, and any other as a float."""

    def __init__(self, p: float | Fraction) -> None:
        self.p, self.exponent = float(p), p
        self.sign = -1 if 0 < p < 1 else 1
        self.rounds_off = p > 1
        # cvxpy's second-order cones admit u < 0 only for p = 2, 4, 8, ...; its power
        # cones, for every even p.
        is_even = p > 1 and p % 2 == 0
        self.everywhere = is_even and (isinstance(p, float) or int(p).bit_count() == 1)

    def _power(self, u: Array, p: float) -> Array:
        return (u if self.everywhere else np.maximum(u, 0.0)) ** p

    def value(self, u: Array, *_: Any) -> Array:
        return self._power(u, self.p)

    def slope(self, u: Array, *_: Any) -> Array:
        return self.p * self._power(u, self.p - 1)

    def curvature(self, u: Array, *_: Any) -> Array:
        second = self.p * (self.p - 1) * self._power(u, self.p - 2)
        return np.where(np.isfinite(second), second, 0.0)

    def express(self, u: cp.Expression, unit: float, *_: Any) -> cp.Expression:
        return unit**self.p * cp.power(u, self.exponent, **cone_options(self.exponent))


def cone_options(*powers: float | Fraction) -> dict[str, Any]:
    """Options that make cvxpy's cone form of these powers exact."""
    if any(isinstance(p, float) for p in powers):
        return {"approx": False}
    return {"max_denom": max(sum(map(abs, p.as_integer_ratio())) for p in powers)}


class Huber(Function):
    """u² up to the threshold M, then 2M|u| - M²."""

    rounds_off = everywhere = True

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold

    def value(self, u: Array, *_: Any) -> Array:
        inner = np.clip(u, -self.threshold, self.threshold)
        return inner * (2 * u - inner)

    def slope(self, u: Array, *_: Any) -> Array:
        return 2 * np.clip(u, -self.threshold, self.threshold)

    def curvature(self, u: Array, *_: Any) -> Array:
        return 2.0 * (np.abs(u) <= self.threshold)

    def express(self, u: cp.Expression, unit: float, *_: Any) -> cp.Expression:
        return unit**2 * cp.huber(u, self.threshold / unit)


class Exp(Function):
    everywhere = True
    tails = (-1,)

    def value(self, u: Array, *_: Any) -> Array:
        return np.exp(u)

    slope = curvature = value

    def express(self, u: cp.Expression, unit: float, *_: Any) -> cp.Expression:
        return cp.exp(unit * u)


class XExp(Function):
    """u exp(u), for u >= 0."""

    def value(self, u: Array, *_: Any) -> Array:
        return u * np.exp(u)

    def slope(self, u: Array, *_: Any) -> Array:
        return (1 + u) * np.exp(u)

    def curvature(self, u: Array, *_: Any) -> Array:
        return (2 + u) * np.exp(u)

    def express(self, u: cp.Expression, unit: float, *_: Any) -> cp.Expression:
        return cp.xexp(nonneg_wrap(unit * u))


class Logistic(Function):
    """log(1 + exp(u))."""

    everywhere = True
    tails = (-1, 1)

    def value(self, u: Array, *_: Any) -> Array:
        return np.maximum(u, 0.0) + np.log1p(np.exp(-np.abs(u)))

    def slope(self, u: Array, *_: Any) -> Array:
        return expit(u)

    def curvature(self, u: Array, *_: Any) -> Array:
        tail = np.exp(-np.abs(u))
        return tail / (1 + tail) ** 2

    def express(self, u: cp.Expression, unit: float, *_: Any) -> cp.Expression:
        return cp.logistic(unit * u)


class Log(Function):
    """log(shift + u), where the shift is 0 or 1."""

    sign = -1

    def __init__(self, shift: int) -> None:
        self.shift = shift

    def value(self, u: Array, *_: Any) -> Array:
        return np.log1p(u) if self.shift else np.log(u)

    def slope(self, u: Array, *_: Any) -> Array:
        return 1 / (self.shift + u)

    def curvature(self, u: Array, *_: Any) -> Array:
        return -1 / (self.shift + u) ** 2

    def express(self, u: cp.Expression, unit: float, *_: Any) -> cp.Expression:
        return cp.log(self.shift / unit + u) + np.log(unit)


class Entropy(Function):
    """-u log(u)."""

    sign = -1

    def value(self, u: Array, *_: Any) -> Array:
        return entr(u)

    def slope(self, u: Array, *_: Any) -> Array:
        return -np.log(u) - 1

    def curvature(self, u: Array, *_: Any) -> Array:
        return -1 / u

    def express(self, u: cp.Expression, unit: float, *_: Any) -> cp.Expression:
        return unit * (cp.entr(u) - np.log(unit) * u)


class Clip(Function):
    """min(u, 0)."""

    sign = -1
    kinked = straight = True

    def value(self, u: Array, *_: Any) -> Array:
        return np.minimum(u, 0.0)

    def slope(self, u: Array, *_: Any) -> Array:
        return 1.0 * (u < 0)


def function_of(atom: cp.Expression) -> Function | None:
    """The smooth function that a cvxpy atom applies to each entry, if it is one."""
    match atom:
        case cp.Power():
            # The exponent that cvxpy's solvers use, which may be a nearby fraction.
            p = float(atom.p.value) if atom.p_used is None else atom.p_used
            return Square() if p == 2 else Power(p)
        case cp.HuberAtom():
            return Huber(float(atom.M.value))
        case cp.exp():
            return Exp()
        case cp.xexp():
            return XExp()
        case cp.logistic():
            return Logistic()
        case cp.log1p():
            return Log(1)
        case cp.log():
            return Log(0)
        case cp.entr():
            return Entropy()
    return None
