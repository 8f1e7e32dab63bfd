"""A user's own loss of each prediction, and the checks that catch a typo in it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from dcmodel.arrays import Array
from dcmodel.errors import ModelError
from dcmodel.terms.functions import Function

_DECADES = -4, 6  # of |prediction|, over which the functions are checked
_POINTS = 100_000  # checked in all, unless that leaves a sample fewer than eight
_CHORD = 1e-3  # the length of a short chord, as a share of |prediction|
_SLACK = 1e-5  # formulas such as log(1 - cdf) lose many digits; typos are far larger
_BISECTIONS = 50
_WRONG_SLOPE = "slope is not the derivative of value"


class SampleLoss(Function):
    """f, f' and perhaps f'', as NumPy functions of all `size` predictions at once.

    They may close over the targets, so they are only ever given whole vectors.
    """

    everywhere = True

    def __init__(
        self, value: Callable, slope: Callable, curvature: Callable | None, shape: Any
    ) -> None:
        self.functions = {"value": value, "slope": slope, "curvature": curvature}
        self.shape, self.size = shape, int(np.prod(shape))
        with np.errstate(all="ignore"):
            for name, function in self.functions.items():
                if function is not None or name != "curvature":
                    _check_call(name, function, shape)
            grid = _Grid(self)
            grid.check()
            self.unit = grid.unit()

    def _call(self, name: str, u: Array) -> Array:
        function: Any = self.functions[name]
        vectors = np.reshape(u, (-1, *self.shape))
        answers = np.empty(vectors.shape)
        for k, vector in enumerate(vectors):
            answers[k] = function(vector.copy())  # which it may overwrite
        return answers.reshape(np.shape(u))

    def value(self, u: Array, *_: Any) -> Array:
        values = self._call("value", u)
        return np.where(np.isfinite(values), values, np.inf)  # so that steps back off

    def slope(self, u: Array, *_: Any) -> Array:
        return self._call("slope", u)

    def curvature(self, u: Array, *_: Any) -> Array:
        if self.functions["curvature"] is not None:
            return np.fmax(self._call("curvature", u), 0.0)
        step = 1e-5 * np.maximum(np.abs(u), 1e-1)
        return np.fmax(self.slope(u + step) - self.slope(u - step), 0.0) / (2 * step)

    def express(self, u: Any, unit: float, *_: Any) -> Any:
        raise ModelError(
            "custom_loss has no cone form. It can be a term of the objective, under "
            "dcmodel's own solvers; it cannot be in a constraint or inside an atom."
        )

    def flatness(self, u: Array, least: float) -> tuple[Array, Array]:
        """The side on which each f falls, and how far it has flattened, as a logarithm.

        Past `least`, that is 0 unless it falls for ever.
        """
        start = self.slope(np.zeros_like(u))
        fade = np.log(np.abs(start) / np.maximum(np.abs(self.slope(u)), 1e-300))
        fade = np.where(start != 0, fade, 0.0)
        if fade.max() > least:
            fade = np.where(np.resize(self._falls_for_ever, len(u)), fade, 0.0)
        return np.where(start > 0, -1.0, 1.0), fade

    @cached_property
    def _falls_for_ever(self) -> Array:
        """Does each slope fade away, as a probit's does, and not end, as a hinge's?

        Both reach 0 in floating point. But the first takes about as long to lose its
        second five digits as its first five, and the second takes no time at all.
        """
        start = self.slope(np.zeros(self.size))

        def distance(share: float) -> Array:
            low, high = np.full((2, self.size), np.array(_DECADES, float)[:, None])
            for _ in range(_BISECTIONS // 2):
                middle = (low + high) / 2
                is_steep = self.slope(-np.sign(start) * 10**middle) / start > share
                low, high = np.where(is_steep, [middle, high], [low, middle])
            return 10**high

        near, middle, far = map(distance, (1e-2, 1e-7, 1e-12))
        return far - middle > 0.05 * (middle - near)


def _check_call(name: str, function: Any, shape: tuple[int, ...]) -> None:
    try:
        answer = np.asanyarray(function(np.zeros(shape)))
        answer = answer.astype(float, casting="same_kind")
    except (TypeError, ValueError, IndexError) as error:
        raise ModelError(
            f"custom_loss: {name} must be a NumPy function of the array of "
            f"predictions, of shape {shape}, but it raised: {error}"
        ) from error
    if answer.shape != shape and (answer.ndim or name != "curvature"):
        raise ModelError(
            f"custom_loss: {name} must return one number for each prediction, in "
            f"the shape {shape}, but it returned the shape {answer.shape}."
        )
    if np.ma.is_masked(answer) or not np.isfinite(answer).all():
        raise ModelError(
            f"custom_loss: {name} is NaN, infinite or masked where the predictions "
            "are 0. The loss must be finite for every real prediction."
        )


class _Grid:
    """Predictions in ascending order, in a column for each sample.

    Each sample gets points of its own, so that together they leave no gaps.
    """

    def __init__(self, f: SampleLoss) -> None:
        count = int(np.clip(_POINTS / f.size / 2, 4, 200))
        places = np.arange(count)[:, None] + np.random.default_rng(0).random(f.size)
        sizes = 10 ** np.interp(places, (0, count), _DECADES)
        self.f, self.u = f, np.vstack([-sizes[::-1], np.zeros(f.size), sizes])
        value, slope = f.value(self.u), f.slope(self.u)
        # Where a formula overflows, or is about to, it is not held to account.
        self.is_sound = np.isfinite(value + slope + f.value(2 * self.u))
        self.value, self.slope = np.where(self.is_sound, [value, slope], np.nan)
        self.noise = 1e-12 * (np.abs(self.value) + np.abs(value[count]))
        steepness = np.abs(self.slope) + 1e-3 * np.abs(slope[count])
        self.slack = _slack(self.u) * steepness

    def check(self) -> None:
        """A convex function's chords rise, and lie between the slopes at their ends."""
        f, u, slope, slack = self.f, self.u, self.slope, self.slack
        run = np.diff(u, axis=0)
        chord = np.diff(self.value, axis=0) / run
        margin = slack[:-1] + slack[1:] + (self.noise[:-1] + self.noise[1:]) / run
        falls = np.diff(chord, axis=0) < -margin[:-1] - margin[1:]
        self._refuse(falls, "the function is not convex")
        self._refuse(_outside(chord, slope[:-1], slope[1:], margin), _WRONG_SLOPE)

        run = _CHORD * np.maximum(np.abs(u), 10.0 ** _DECADES[0])
        chord, ahead = (f.value(u + run) - self.value) / run, f.slope(u + run)
        margin = slack + _SLACK * np.abs(ahead) + self.noise / run
        self._refuse(_outside(chord, slope, ahead, margin), _WRONG_SLOPE)
        self._refuse(ahead < slope - slack, "the function is not convex")

        if f.functions["curvature"] is not None:
            chord = (ahead - slope) / run
            margin = 0.01 * np.abs(chord) + 1e-4 * slack / run
            is_off = _outside(chord, f.curvature(u), f.curvature(u + run), margin)
            if is_off.mean() > 0.01:  # a rare chord spans all of a narrow bend
                self._refuse(is_off, "curvature is not the derivative of slope")
        self._check_kinks()

    def unit(self) -> float:
        """How far from 0 a typical sample's slope has changed by half; else 0."""
        start = self.slope[len(self.u) // 2]
        has_bent = np.abs(self.slope - start) > np.abs(start) / 2
        nearest = np.where(has_bent, np.abs(self.u), np.inf).min(axis=0)
        nearest = nearest[np.isfinite(nearest) & (start != 0)]
        return float(np.median(nearest)) if len(nearest) else 0.0

    def _check_kinks(self) -> None:
        """Follow the greater rise in slope, by halves: only a jump survives that."""
        sound = np.where(self.is_sound, self.u, 0.0)
        low, high = sound.min(axis=0), sound.max(axis=0)
        left, right = self.f.slope(low), self.f.slope(high)
        for _ in range(_BISECTIONS):
            before, middle = right - left, (low + high) / 2
            slope = self.f.slope(middle)
            goes_left = slope - left > right - slope
            low, left = np.where(goes_left, [low, left], [middle, slope])
            high, right = np.where(goes_left, [middle, slope], [high, right])
        jumps = right - left > np.maximum(0.9 * before, _slack(low) * np.abs(slope))
        advice = "Write a kink with cvxpy's abs or maximum, and add the smooth part."
        _refuse(jumps, low, "the slope jumps, but it must be continuous", advice)

    def _refuse(self, where: Array, fault: str) -> None:
        _refuse(where, self.u[: len(where)], fault)


def _slack(u: Array) -> Array:
    """The error allowed in a slope. A ratio of Gaussian tails loses digits as u²."""
    return _SLACK + 1e-15 * u**2


def _outside(chord: Array, left: Array, right: Array, margin: Array) -> Array:
    low, high = np.minimum(left, right), np.maximum(left, right)
    return (chord < low - margin) | (chord > high + margin)


def _refuse(where: Array, u: Array, fault: str, advice: str = "") -> None:
    if where.any():
        nearest = np.where(where, np.abs(u), np.inf).argmin()
        sample, prediction = nearest % u.shape[-1], u.flat[nearest]
        place = f"for sample {sample}, near the prediction {prediction:.3g}"
        raise ModelError(f"custom_loss: {fault} ({place}). {advice}".strip())
