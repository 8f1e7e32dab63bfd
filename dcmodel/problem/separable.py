"""The part of a penalty that acts on the magnitude of each entry alone."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dcmodel.arrays import Array, support_of
from dcmodel.terms.formulas import Formula
from dcmodel.tolerances import ROUNDING

_JUMP = 1e-9  # a change of slope above this share of the folds' slope at 0 is a kink


class Fold(NamedTuple):
    """weight * p(scale * |x|). Each field is a number or has a value per entry of x."""

    formula: Formula
    weight: Any
    scale: Any
    parameters: tuple[Any, ...]
    reread: Callable[[], tuple[Any, ...]] | None = None  # the parameters' values now

    def initial_slope(self) -> Any:
        return self.weight * self.scale * self.formula.initial_slope(*self.parameters)

    def take(self, entries: Any) -> Fold:
        fields = self.fields
        if np.ndarray not in map(type, fields):
            return self
        return self.with_fields(
            [f[entries] if type(f) is np.ndarray else f for f in fields]
        )

    @property
    def fields(self) -> tuple[Any, ...]:
        return self.weight, self.scale, *self.parameters

    def with_fields(self, fields: Iterable[Any]) -> Fold:
        weight, scale, *parameters = fields
        return Fold(self.formula, weight, scale, tuple(parameters))


@dataclass
class Separable:
    """q(t) = l1 * t + Σ folds, for t = |x|. Its slope at 0 is g's weight `xi`."""

    xi: Array
    l1: Array
    folds: list[Fold]

    @staticmethod
    def of(xi: Array, folds: list[Fold]) -> Separable:
        l1 = xi - sum(fold.initial_slope() for fold in folds)
        return Separable(xi, np.where(np.abs(l1) > 10 * ROUNDING * xi, l1, 0.0), folds)

    def __add__(self, other: Separable) -> Separable:
        folds = self.folds + other.folds
        return Separable(self.xi + other.xi, self.l1 + other.l1, folds)

    def with_l1(self, l1: Array) -> Separable:
        return Separable(self.xi - self.l1 + l1, l1, self.folds)

    def without_folds(self) -> Separable:
        """g's share."""
        ridges = [fold for fold in self.folds if fold.formula.sign > 0]
        return Separable(self.xi, self.xi, ridges)

    def retuned(self) -> Separable | None:
        """With the formulas' parameters as they are now, if that needs no compiling."""
        folds, xi = [], self.l1
        for old in self.folds:
            if old.reread is None:
                return None
            folds.append(Fold(*old[:3], old.reread(), old.reread))
            # l1 holds the old slope's rounding error, which must stay small beside it.
            if np.count_nonzero(
                1e4 * (slope := folds[-1].initial_slope()) < old.initial_slope()
            ):
                return None
            xi = xi + slope
        return Separable(xi, self.l1, folds)

    @staticmethod
    def stacked(each: Sequence[Separable], entries: Array) -> Separable:
        """On some entries, with a row for each of these, which share their formulas."""

        def rows(values: Sequence[Any]) -> Array:
            if np.ndarray not in map(type, values):
                return np.array(values)[:, None]
            stack = np.empty((len(values), len(entries)))
            for k, value in enumerate(values):
                stack[k] = value[entries] if type(value) is np.ndarray else value
            return stack

        folds = [
            alike[0].with_fields(
                map(rows, zip(*(f.fields for f in alike), strict=True))
            )
            for alike in zip(*(q.folds for q in each), strict=True)
        ]
        xi, l1 = rows([q.xi for q in each]), rows([q.l1 for q in each])
        return Separable(xi, l1, folds)

    def take(self, entries: Any) -> Separable:
        folds = [fold.take(entries) for fold in self.folds]
        return Separable(self.xi[entries], self.l1[entries], folds)

    def scaled(self, factor: float) -> Separable:
        if factor == 1:
            return self
        folds = [fold._replace(weight=factor * fold.weight) for fold in self.folds]
        return Separable(factor * self.xi, factor * self.l1, folds)

    def value(self, t: Array) -> Array:
        total = self.l1 * t
        for p, weight, scale, parameters, _ in self.folds:
            total = total + _times(weight, p.value(_times(scale, t), *parameters))
        return total

    def slope(self, t: Array) -> Array:
        total = self.l1
        for p, weight, scale, parameters, _ in self.folds:
            total = total + _times(
                weight * scale, p.slope(_times(scale, t), *parameters)
            )
        return total

    def curvature(self, t: Array) -> Array:
        total = np.zeros(t.shape)
        for p, weight, scale, parameters, _ in self.folds:
            total += _times(
                weight * scale**2, p.curvature(_times(scale, t), *parameters)
            )
        return total

    def excess_gradient(self, x: Array) -> Array:
        """The gradient of the folds' share of h."""
        gradient = np.zeros(len(x))
        if self.folds:
            support = support_of(x)
            q, used = self.take(support), x[support]
            gradient[support] = np.sign(used) * (q.xi - q.slope(np.abs(used)))
        return gradient

    @property
    def formulas(self) -> list[Formula]:
        return [fold.formula for fold in self.folds]

    @property
    def is_kinked(self) -> bool:
        return any(fold.formula.kinked for fold in self.folds)

    def has_kink(self, x: Array, tolerance: float) -> bool:
        """Might a fold's slope jump within a relative `tolerance` of x?"""
        if not self.is_kinked:
            return False
        support = support_of(x)
        return bool(self.take(support).jumps(np.abs(x[support]), tolerance).any())

    def jumps(self, t: Array, tolerance: float) -> Array:
        """The same, for each magnitude t."""

        def fall(centre: float) -> Array:
            low, high = centre - tolerance, centre + tolerance
            return self.slope(t * low) - self.slope(t * high)

        jump, least = fall(1.0), _JUMP * (self.xi - self.l1)
        if (jump > least).any():  # less what curvature explains, as seen on either side
            jump -= np.minimum(fall(1 - 2 * tolerance), fall(1 + 2 * tolerance))
        return jump > least


def _times(factor: Any, v: Array) -> Array:
    """factor * v. Most factors are 1, and on short vectors each operation counts."""
    return v if type(factor) is not np.ndarray and factor == 1 else factor * v
