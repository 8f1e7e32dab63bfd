"""Folded concave penalties p(t), t >= 0. Each formula is written here and only here."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dcmodel.arrays import Array
from dcmodel.errors import ModelError
from dcmodel.terms.functions import Function

INFINITE_SLOPE = (
    "has an infinite slope at 0, so it is not a weighted l1 norm less a convex "
    "function. |t|^q has no such split; use (|t| + eps)^q with a small eps > 0."
)


class Formula(Function):
    """A concave p(t) with p(0) = 0 and a finite slope at 0."""

    sign = -1
    name = "folded_concave"
    # For each parameter: its name, its lower limit, and whether it may equal that.
    limits: tuple[tuple[str, float, bool], ...] = ()

    def initial_slope(self, *parameters: Any) -> Array:
        """p'(0+): the weight of |t| in g."""
        return self.slope(np.zeros(()), *parameters)

    def check(self, *parameters: Any) -> None:
        for (name, limit, closed), value in zip(self.limits, parameters, strict=False):
            least = value if isinstance(value, float) else np.min(value)
            if least < limit or (least == limit and not closed):
                raise ModelError(
                    f"{self.name} needs {name} {'>=' if closed else '>'} {limit:g}, "
                    f"but {name} is {least:g}."
                )


class Scad(Formula):
    name = "scad"
    limits = (("lam", 0, True), ("a", 2, False))

    def value(self, t: Array, *parameters: Any) -> Array:
        lam, a = parameters
        t = np.minimum(t, a * lam)
        return lam * t - np.maximum(t - lam, 0.0) ** 2 / (2 * (a - 1))

    def slope(self, t: Array, *parameters: Any) -> Array:
        lam, a = parameters
        return np.minimum(np.maximum(a * lam - t, 0.0) / (a - 1), lam)

    def curvature(self, t: Array, *parameters: Any) -> Array:
        lam, a = parameters
        return ((t > lam) & (t < a * lam)) / (1 - a)


class Mcp(Formula):
    name = "mcp"
    limits = (("lam", 0, True), ("a", 1, False))

    def value(self, t: Array, *parameters: Any) -> Array:
        lam, a = parameters
        t = np.minimum(t, a * lam)
        return t * (lam - t / (2 * a))

    def slope(self, t: Array, *parameters: Any) -> Array:
        lam, a = parameters
        return np.maximum(lam - t / a, 0.0)

    def curvature(self, t: Array, *parameters: Any) -> Array:
        lam, a = parameters
        return (t < a * lam) / -a


class CappedL1(Formula):
    name = "capped_l1"
    limits = (("a", 0, False),)
    kinked = straight = True

    def value(self, t: Array, *parameters: Any) -> Array:
        (a,) = parameters
        return np.minimum(t / a, 1.0)

    def slope(self, t: Array, *parameters: Any) -> Array:
        (a,) = parameters
        return (t < a) / a


class TransformedL1(Formula):
    name = "transformed_l1"
    limits = (("a", 0, False),)

    def value(self, t: Array, *parameters: Any) -> Array:
        (a,) = parameters
        return (a + 1) * t / (a + t)

    def slope(self, t: Array, *parameters: Any) -> Array:
        (a,) = parameters
        return a * (a + 1) / (a + t) ** 2

    def curvature(self, t: Array, *parameters: Any) -> Array:
        (a,) = parameters
        return -2 * a * (a + 1) / (a + t) ** 3


class LogPenalty(Formula):
    name = "log_penalty"
    limits = (("lam", 0, True), ("eps", 0, False))

    def value(self, t: Array, *parameters: Any) -> Array:
        lam, eps = parameters
        return lam * np.log1p(t / eps)

    def slope(self, t: Array, *parameters: Any) -> Array:
        lam, eps = parameters
        return lam / (eps + t)

    def curvature(self, t: Array, *parameters: Any) -> Array:
        lam, eps = parameters
        return -lam / (eps + t) ** 2


class Chain(Formula):
    """±(f(t) - f(0)) for a typed expression f(t) = ... f₂(a₂ f₁(a₁t + b₁) + b₂).

    The parameters are a₁, b₁, a₂, b₂, ...
    """

    def __init__(self, stages: Sequence[Function], factor: int, name: str) -> None:
        self.stages, self.factor, self.name = tuple(stages), factor, name
        self.kinked = any(stage.kinked for stage in stages)
        self.straight = all(stage.straight for stage in stages)

    def _walk(self, t: Array, parameters: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
        """Each stage, with its factor and its argument."""
        factors, shifts = parameters[::2], parameters[1::2]
        for stage, a, b in zip(self.stages, factors, shifts, strict=True):
            yield stage, a, a * t + b
            t = stage.value(a * t + b)

    def _raw(self, t: Array, parameters: Sequence[Any]) -> Array:
        *_, (stage, _, u) = self._walk(t, parameters)
        return stage.value(u)

    def value(self, t: Array, *parameters: Any) -> Array:
        at_zero = self._raw(np.zeros(()), parameters)
        return self.factor * (self._raw(t, parameters) - at_zero)

    def slope(self, t: Array, *parameters: Any) -> Array:
        first: Any = self.factor
        for stage, a, u in self._walk(t, parameters):
            first = first * a * stage.slope(u)
        return first

    def curvature(self, t: Array, *parameters: Any) -> Array:
        first, second = 1.0, np.zeros(())
        for stage, a, u in self._walk(t, parameters):
            outer = stage.slope(u)
            second = stage.curvature(u) * (a * first) ** 2 + outer * a * second
            first = first * a * outer
        return self.factor * second

    def check(self, *parameters: Any) -> None:
        with np.errstate(all="ignore"):
            at_zero = self._raw(np.zeros(()), parameters)
            slope = self.initial_slope(*parameters)
        if not (np.isfinite(at_zero).all() and np.isfinite(slope).all()):
            raise ModelError(f"{self.name} {INFINITE_SLOPE}")


class ExcessOf(Function):
    """p'(0+) t - p(t): the convex function that h subtracts from the l1 norm."""

    def __init__(self, formula: Formula) -> None:
        self.formula = formula
        self.kinked, self.straight = formula.kinked, formula.straight
        # A straight excess keeps the kink of |t|, so that its far side is a piece.
        self.rounds_off = not formula.straight

    def value(self, t: Array, *parameters: Any) -> Array:
        p = self.formula
        return p.initial_slope(*parameters) * t - p.value(t, *parameters)

    def slope(self, t: Array, *parameters: Any) -> Array:
        p = self.formula
        return p.initial_slope(*parameters) - p.slope(t, *parameters)

    def curvature(self, t: Array, *parameters: Any) -> Array:
        return -self.formula.curvature(t, *parameters)
