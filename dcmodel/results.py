"""What solving and certifying return. All of it is immutable."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from html import escape
from typing import Any, NamedTuple, Self

import cvxpy as cp
import numpy as np

from dcmodel.arrays import Array


class Status(StrEnum):
    """Why the loop stopped. Only `converged` comes with a `stationary` certificate."""

    CONVERGED = "converged"
    ITERATION_LIMIT = "iteration_limit"
    TIME_LIMIT = "time_limit"
    INTERRUPTED = "interrupted"
    DIVERGING = "diverging"
    STALLED = "stalled"

    @property
    def advice(self) -> str:
        """What it means, and what to do about it."""
        return _ADVICE[self]


_ADVICE = {
    Status.CONVERGED: "The point is certified.",
    Status.ITERATION_LIMIT: "Raise max_iter, or continue with solve(start=result).",
    Status.TIME_LIMIT: "Raise time_limit, or continue with solve(start=result).",
    Status.INTERRUPTED: "Continue with solve(start=result).",
    Status.DIVERGING: (
        "From this point the objective keeps falling as the variables grow. A "
        "minimiser may lie elsewhere, or there may be none, as under separation of "
        "classes. Add a ridge term or bounds, or try another start."
    ),
    Status.STALLED: (
        "The method makes no more progress, yet the point is not certified. If it is "
        "improvable, continue from certificate.better_point. Otherwise look for nearly "
        "collinear columns, or for constraints that only touch."
    ),
}


class Verdict(StrEnum):
    """What is known of a point."""

    STATIONARY = "stationary"
    IMPROVABLE = "improvable"
    INFEASIBLE = "infeasible"
    UNDECIDED = "undecided"


class Summary:
    """Prints as a title over labelled rows, and shows as a table in a notebook."""

    def _summary(self) -> tuple[str, list[tuple[str, str]]]:
        raise NotImplementedError

    def __repr__(self) -> str:
        title, rows = self._summary()
        width = max(len(label) for label, _ in rows)
        lines = [f"  {label:<{width}}  {text}" for label, text in rows]
        return "\n".join([title, *lines])

    def _repr_html_(self) -> str:
        def cell(tag: str, text: str, more: str = "") -> str:
            return f'<{tag}{more} style="text-align: left">{escape(text)}</{tag}>'

        title, rows = self._summary()
        head = cell("th", title, ' colspan="2"')
        body = "".join(
            f"<tr>{cell('th', label)}{cell('td', text)}</tr>" for label, text in rows
        )
        return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def counted(count: Any) -> str:
    """A number of pieces, which may be huge or infinite, in words."""
    if count == np.inf:
        return "infinitely many"
    return f"{count:,}" if count < 10**12 else f"about 2^{count.bit_length() - 1}"


class Duals(NamedTuple):
    """The multipliers that a certificate rests on."""

    rows: Array  # of W's linear rows, its convex rows, then the DC constraints' rows
    held: Array  # the entries that a bound holds back
    bounds: Array  # and its multiplier: positive at an upper bound, negative at a lower


@dataclass(frozen=True, eq=False, repr=False)
class Certificate(Summary):
    """The evidence on whether Z'(w; d) >= 0 for every feasible direction d.

    It is numerical, not a proof in exact arithmetic.

    Attributes
    ----------
    verdict : Verdict
    residual : float
        The steepest descent found, relative to the size of the gradient's terms. For
        the methods "subproblems" and "loss subproblem", the relative gap in the
        objective.
    tolerance : float
        The largest residual that passes.
    method : str
        The test that decided.
    active_pieces, covered_pieces : int or float
        How many pieces are active, and how many of them the test accounted for.
    qualification : str or None
        For a `ConstrainedModel`: "piecewise affine", "pointwise Slater", "slack" if
        P(w) < β, or None if none was established.
    multipliers : tuple of float
        For a `ConstrainedModel`: the least γⱼ of each active piece, up to 32 of them.
    rests_on : str or None
        The computation whose word was taken, if the verifier could not redo the test.
    """

    verdict: Verdict
    residual: float
    tolerance: float
    method: str
    active_pieces: Any
    covered_pieces: Any
    layout: Any
    better: Array | None = None
    step: Array | None = None
    qualification: str | None = None
    multipliers: tuple[float, ...] = ()
    rests_on: str | None = None
    duals: Duals | None = None

    @property
    def better_point(self) -> Any:
        """If `improvable`, a feasible point with a strictly lower objective."""
        return None if self.better is None else self.layout.unflatten(self.better)

    @property
    def direction(self) -> Any:
        """If `improvable`, the move from the point to `better_point`."""
        return None if self.step is None else self.layout.unflatten(self.step)

    def _summary(self) -> tuple[str, list[tuple[str, str]]]:
        title = f"Certificate: {self.verdict}"
        if not self.active_pieces:
            return title, [("method", "none: the solve stopped before any test")]
        covered = counted(self.covered_pieces)
        covered = "all" if self.covered_pieces == self.active_pieces else covered
        rows = [
            ("method", self.method),
            ("residual", f"{self.residual:.2g} (tolerance {self.tolerance:.2g})"),
            ("pieces", f"{counted(self.active_pieces)} active, {covered} covered"),
        ]
        if self.rests_on:
            rows.append(("rests on", self.rests_on))
        if self.qualification:
            rows.append(("qualification", self.qualification))
        if self.multipliers:
            values = np.array(self.multipliers)
            listed = np.array2string(values, precision=4, threshold=6)
            rows.append(("multipliers", listed))
        if self.better is not None:
            rows.append(("better point", "in .better_point, along .direction"))
        return title, rows


@dataclass(frozen=True, eq=False, repr=False)
class Located(Summary):
    """A point of a model. Index it by a variable for a copy of its value."""

    layout: Any
    support: Array  # most entries are zero, and histories and paths hold many points
    entries: Array
    objective: float

    @property
    def x(self) -> Array:
        """All the variables, each flattened in C order, end to end."""
        return self.layout.values(self._x)

    @property
    def _x(self) -> Array:
        """In the coordinates that were solved in."""
        x = np.zeros(self.layout.size)
        x[self.support] = self.entries
        return x

    @property
    def point(self) -> Any:
        """An array or, if the model has several variables, a dict of them."""
        return self.layout.unflatten(self._x)

    def __getitem__(self, variable: cp.Variable) -> Array:
        return self.layout.part(self.x, variable)

    def _negated(self) -> Self:
        """With every objective value negated, for a problem that maximises."""
        return replace(self, objective=-self.objective)


@dataclass(frozen=True, eq=False, repr=False)
class Iteration(Located):
    """One step of the descent: `iteration[w]` is the point after it.

    Attributes
    ----------
    objective : float
    number : int
        0 for the start.
    move : str
        "start", "step", "near piece", "certificate", "polish", "escape" or "search".
    active_pieces : int or float
        How many pieces were active at the point before.
    trials : tuple of (str, float)
        Each piece tried at the point before, with the objective at the solution of its
        subproblem (infinite if there was none).
    """

    number: int
    move: str
    active_pieces: Any
    trials: tuple[tuple[Any, float], ...]

    def _negated(self) -> Self:
        trials = tuple((piece, -value) for piece, value in self.trials)
        return replace(super()._negated(), trials=trials)

    def _summary(self) -> tuple[str, list[tuple[str, str]]]:
        rows = [
            ("objective", f"{self.objective:.10g}"),
            ("nonzeros", str(len(self.support))),
        ]
        if self.trials:
            rows.append(("pieces", f"{counted(self.active_pieces)} active before it"))
        rows += [("tried", f"{piece} -> {value:.10g}") for piece, value in self.trials]
        return f"Iteration {self.number}: {self.move}", rows


@dataclass(frozen=True, eq=False)
class Bounds:
    """What branch and bound has proved.

    Attributes
    ----------
    bound : float
        No feasible point has a better objective.
    gap, wanted_gap : float
        |objective - bound| / |objective|, or 0 if they differ only by rounding error;
        and the gap that was asked for.
    trace : numpy.ndarray
        Rows of seconds, nodes, the best objective and the bound, as the search went.
    parameters : tuple
        The values that the model's Parameters had.
    sense : int
        -1 if the objective is maximised.
    """

    bound: float
    gap: float
    wanted_gap: float
    trace: Array
    parameters: tuple[Array, ...]
    sense: int = 1

    def negated(self) -> Bounds:
        trace = self.trace * [1, 1, -1, -1]
        return replace(self, bound=-self.bound, trace=trace, sense=-self.sense)

    @property
    def is_closed(self) -> bool:
        return self.gap <= self.wanted_gap


@dataclass(frozen=True, eq=False, repr=False)
class Result(Located):
    """The best point found: `result[w]` is the value of the variable `w`.

    Attributes
    ----------
    objective : float
        ℓ + γP; for a `ConstrainedModel`, ℓ; after `Model.from_problem`, the problem's.
    status : Status
    certificate : Certificate
    history : tuple of Iteration
        The start, then each step that led to this point.
    backend : str
        "newton", "conic" or "cvxpy".
    bounds : Bounds or None
        With `globally=True`, the record behind `lower_bound` and `gap`.
    objectives_met : tuple of float
        The distinct objective values at which descents ended, in ascending order.
    fallbacks : tuple of str
        Why a back end left subproblems to the next, more general one, if any did.
    """

    status: Status
    certificate: Certificate
    history: tuple[Iteration, ...]
    backend: str
    objectives_met: tuple[float, ...] = ()
    bounds: Bounds | None = None
    fallbacks: tuple[str, ...] = ()

    @property
    def lower_bound(self) -> float | None:
        """With `globally=True`, a number that the optimum is not below."""
        return min(self.bounds.bound, self.objective) if self.bounds else None

    @property
    def upper_bound(self) -> float | None:
        """The same from above. Unless the model maximises, it is the objective."""
        return max(self.bounds.bound, self.objective) if self.bounds else None

    @property
    def gap(self) -> float | None:
        """With `globally=True`, (upper_bound - lower_bound) / |objective|."""
        return self.bounds.gap if self.bounds else None

    @property
    def advice(self) -> str:
        """What the status means, and what to do about it."""
        if self.bounds is None or self.bounds.is_closed:
            return self.status.advice
        remedy = {
            Status.STALLED: "Rounding error keeps it open. Look for nearly collinear "
            "columns, add a ridge term or bounds, or raise gap.",
            Status.TIME_LIMIT: "Raise time_limit or gap.",
            Status.INTERRUPTED: "A new solve can start from this point, not its bound.",
        }.get(self.status, self.status.advice)
        return f"The gap to the bound is {self.bounds.gap:.2g}. {remedy}"

    def _negated(self) -> Self:
        history = tuple(iteration._negated() for iteration in self.history)
        met = tuple(-value for value in reversed(self.objectives_met))
        bounds = self.bounds.negated() if self.bounds else None
        return replace(
            super()._negated(), history=history, objectives_met=met, bounds=bounds
        )

    def _summary(self) -> tuple[str, list[tuple[str, str]]]:
        _, evidence = self.certificate._summary()
        rows = [
            ("objective", f"{self.objective:.10g}"),
            ("nonzeros", f"{len(self.support)} of {self.layout.size}"),
            ("iterations", f"{len(self.history) - 1} ({self.backend} back end)"),
            ("verdict", str(self.certificate.verdict)),
            *evidence,
        ]
        if self.bounds:
            gap = f"{self.gap:.2g}, after {self.bounds.trace[-1, 1]:,.0f} nodes"
            side = "lower" if self.bounds.sense > 0 else "upper"
            rows[1:1] = (f"{side} bound", f"{self.bounds.bound:.10g}"), ("gap", gap)
        if self.status == Status.CONVERGED:
            proved = "global" if self.bounds else "see model.guarantees(result)"
            rows.append(("optimality", proved))
        else:
            rows.append(("advice", self.advice))
        return f"Result: {self.status}", rows


@dataclass(frozen=True, eq=False, repr=False)
class Path(Summary):
    """Results along the values of a Parameter: `path[w]` has a row for each value.

    Attributes
    ----------
    values : numpy.ndarray
    results : tuple of Result
    """

    name: str
    values: Array
    results: tuple[Result, ...]

    @property
    def label(self) -> str:
        """The Parameter's name, or θ in place of an automatic one such as param12."""
        return re.sub(r"^param\d+$", "θ", self.name)

    @property
    def objectives(self) -> Array:
        """The objective at each value."""
        return np.array([result.objective for result in self.results])

    def __getitem__(self, variable: cp.Variable) -> Array:
        layout = self.results[0].layout
        points = np.zeros((len(self), layout.size))
        for x, result in zip(points, self.results, strict=True):
            x[result.support] = result.entries
            x[:] = result.layout.values(x)
        return np.ascontiguousarray(layout.part(points, variable))

    def __len__(self) -> int:
        return len(self.results)

    def __iter__(self) -> Iterator[Result]:
        return iter(self.results)

    def _summary(self) -> tuple[str, list[tuple[str, str]]]:
        certified = sum(result.status == Status.CONVERGED for result in self.results)
        counts = [len(result.support) for result in self.results]
        low, high = self.values.min(), self.values.max()
        rows = [
            ("values", f"{len(self)}, from {low:.4g} to {high:.4g}"),
            ("certified", f"{certified} of {len(self)}"),
            ("nonzeros", f"{min(counts)} to {max(counts)}"),
        ]
        return f"Path over {self.label}", rows
