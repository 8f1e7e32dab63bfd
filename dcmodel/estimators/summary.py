"""The table of a fit's nonzero coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from textwrap import fill
from typing import Any

import numpy as np

from dcmodel.arrays import Array
from dcmodel.estimators.groups import Groups
from dcmodel.estimators.inference import MOST_ERRORS, Inference
from dcmodel.results import Summary

_SELECTION = (
    "The standard errors ignore the selection: they treat these features as if chosen "
    "in advance, so they understate the uncertainty."
)


@dataclass(frozen=True, eq=False, repr=False)
class CoefficientTable(Summary):
    """The nonzero coefficients of a fit. It shows as a table, also in a notebook.

    Attributes
    ----------
    names : list of str
        With more than two classes, each is "class: feature".
    coef, std_error : numpy.ndarray
        In the data's units. A standard error is NaN where there is none.
    intercept, intercept_std_error : numpy.ndarray
        One for each row of the estimator's `coef_`; empty without an intercept.
    statistics : dict
        "samples" and "df"; and for a likelihood "log-likelihood", "AIC" and "BIC".
    """

    names: list[str]
    coef: Array
    std_error: Array
    intercept: Array
    intercept_std_error: Array
    statistics: dict[str, float]
    title: str
    facts: list[tuple[str, str]]
    notes: list[str]
    intercept_names: list[str]
    ratio: str | None

    def to_dict(self) -> dict[str, Any]:
        """The table's columns, intercept included, for a pandas or polars DataFrame."""
        coef = np.concat([self.intercept, self.coef])
        error = np.concat([self.intercept_std_error, self.std_error])
        names = self.intercept_names + self.names
        with np.errstate(all="ignore"):
            columns = {
                "name": names,
                "coef": coef,
                "std error": error,
                "z": coef / error,
            }
            ratio = np.r_[np.nan * self.intercept, np.exp(self.coef)]
        return columns | ({self.ratio: ratio} if self.ratio else {})

    def _summary(self) -> tuple[str, list[tuple[str, str]]]:
        figures = [(name, f"{x:.6g}") for name, x in self.statistics.items()]
        return self.title, self.facts + figures

    def _cells(self) -> list[list[str]]:
        """The heading, then a row for each coefficient."""
        (_, names), *numbers = self.to_dict().items()
        columns = [["", *names]] + [
            [head, *("" if np.isnan(x) else f"{x:.4g}" for x in values)]
            for head, values in numbers
            if not np.isnan(values).all()
        ]
        return [list(row) for row in zip(*columns, strict=True)]

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [
            "  ".join(
                [
                    "",
                    name.ljust(widths[0]),
                    *map(str.rjust, rest, widths[1:], strict=True),
                ]
            ).rstrip()
            for name, *rest in cells
        ]
        notes = [fill(note, 80) for note in self.notes]
        return "\n\n".join([super().__repr__(), "\n".join(lines), *notes])

    def _repr_html_(self) -> str:
        def row(tag: str, name: str, *rest: str) -> str:
            cells = "".join(f"<{tag}>{escape(text)}</{tag}>" for text in rest)
            return f'<tr><th style="text-align: left">{escape(name)}</th>{cells}</tr>'

        head, *body = self._cells()
        rows = "".join(row("td", *cells) for cells in body)
        table = f"<table><thead>{row('th', *head)}</thead><tbody>{rows}</tbody></table>"
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        return super()._repr_html_() + table + notes


def tabulate(
    estimator: Any, inferences: Sequence[Inference], groups: Groups | None
) -> CoefficientTable:
    """Without `inferences`, there are only the coefficients and the verdict."""
    coef, all_names = np.atleast_2d(estimator.coef_), estimator.coef_names_
    labels = [f"{c}: " for c in estimator.classes_] if len(coef) > 1 else [""]
    rows, columns = coef.nonzero()
    errors, intercept_errors = np.full(coef.shape, np.nan), np.full(len(coef), np.nan)
    statistics, likelihood = {}, estimator._likelihood()
    if groups is None:
        notes = ["Fit again for standard errors: this fit was stored without them."]
    else:
        notes = _fill_errors(inferences, groups, errors, intercept_errors)
        statistics = _statistics(inferences, groups)
    references = estimator._encoding.references if estimator._encoding else {}
    if shown := [name for j, name in references.items() if estimator.support_[j]]:
        notes.insert(0, f"Reference levels: {', '.join(shown)}.")
    gap, kept = estimator.gap_, slice(None if estimator.fit_intercept else 0)
    loss, penalty = (
        getattr(term, "__name__", str(term))
        for term in (estimator.loss, estimator.penalty)
    )
    return CoefficientTable(
        [labels[i] + all_names[j] for i, j in zip(rows, columns, strict=True)],
        coef[rows, columns],
        errors[rows, columns],
        np.atleast_1d(estimator.intercept_)[kept],
        intercept_errors[kept],
        statistics,
        f"{type(estimator).__name__}: {loss} loss, {penalty} penalty",
        [
            *estimator._facts(),
            ("nonzeros", f"{len(rows)} of {coef.size}"),
            ("verdict", str(estimator.certificate_.verdict)),
            *([] if gap is None else [("gap to the global optimum", f"{gap:.2g}")]),
        ],
        notes,
        [f"{label}(intercept)" for label in labels][kept],
        likelihood and likelihood.ratio,
    )


def _fill_errors(
    inferences: Sequence[Inference], groups: Groups, errors: Array, intercepts: Array
) -> list[str]:
    """Write the standard errors that exist, and return the notes on them."""
    notes = []
    for i, inference in enumerate(inferences):
        rows = slice(i, i + inference.coef.shape[1])
        if inference.likelihood is None:
            notes.append("There are no standard errors: the loss is not a likelihood.")
        elif not inference.fit.is_certified:
            notes.append("A fit that is not certified has no standard errors.")
        elif len(inference.held) > MOST_ERRORS:
            notes.append(f"There are no standard errors past {MOST_ERRORS} nonzeros.")
        else:
            found, of_intercept = inference.std_errors(groups)
            errors[rows].T[inference.coef != 0] = found
            intercepts[rows][: len(of_intercept)] = of_intercept
            notes.append(_SELECTION)
            if inference.held.any():
                notes.append("A coefficient that an active constraint holds has none.")
            if np.isnan(found[~inference.held]).any():
                notes.append("A coefficient that the data do not determine has none.")
    return list(dict.fromkeys(notes))


def _statistics(inferences: Sequence[Inference], groups: Groups) -> dict[str, float]:
    first = inferences[0]
    statistics = {"samples": first.counts.sum()}
    if first.samples.y.dtype.names:
        statistics["events"] = first.counts @ first.samples.y["event"]
    statistics["df"] = sum(each.df for each in inferences)
    if first.likelihood is not None:
        statistics["log-likelihood"] = sum(each.log_likelihood for each in inferences)
        for name in ("aic", "bic"):
            values = [each.criterion(name, groups) for each in inferences]
            statistics[name.upper()] = sum(values)
    return {name: float(value) for name, value in statistics.items()}
