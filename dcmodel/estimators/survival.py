"""Cox regression: its target, its baseline hazard, and Harrell's concordance."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.lib.recfunctions import unstructured_to_structured
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import _check_sample_weight, check_is_fitted

import dcmodel as dc
from dcmodel.arrays import Array, finite_array
from dcmodel.estimators.base import Linear
from dcmodel.estimators.inputs import as_frame, refuse_non_numbers
from dcmodel.estimators.likelihoods import Cox
from dcmodel.estimators.names import Term
from dcmodel.estimators.problem import Fit
from dcmodel.estimators.samples import Samples
from dcmodel.terms.cox import Risks
from dcmodel.terms.data import column, label_codes, numbers

_OUTCOME = np.dtype([("event", bool), ("time", float), ("stratum", int)])


@dataclass(eq=False, repr=False, kw_only=True)
class Survival(Linear):
    """The hazard at time t is a stratum's baseline h(t), times exp(Xw)."""

    ties: str = "efron"
    fit_intercept: ClassVar[bool] = False  # type: ignore[misc]
    loss: ClassVar[str] = "Cox"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def predict(self, X: Any, offset: Any = None) -> Array:
        """Xw, the logarithm of the relative hazard: higher means an earlier event.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
        offset : array-like of shape (n_samples,), optional
            Added to Xw.

        Returns
        -------
        numpy.ndarray of shape (n_samples,)
        """
        return self._predictor(X, offset)

    def predict_cumulative_hazard_function(
        self, X: Any, times: Any = None, *, strata: Any = None, offset: Any = None
    ) -> Array:
        """H(t) exp(Xw), for each sample and time. It is level after the last event.

        Parameters
        ----------
        X, offset
            As in `predict`.
        times : array-like of shape (n_times,), optional
            By default, `event_times_`.
        strata : array-like of shape (n_samples,), optional
            Needed if the fit has strata.

        Returns
        -------
        numpy.ndarray of shape (n_samples, n_times)
        """
        scores = self.predict(X, offset)
        times = self.event_times_ if times is None else finite_array(times, "times")
        codes = self._codes(strata, len(scores))
        return np.exp(self._log_hazards(times.ravel())[codes] + scores[:, None])

    def predict_survival_function(
        self, X: Any, times: Any = None, *, strata: Any = None, offset: Any = None
    ) -> Array:
        """exp(-H(t) exp(Xw)): the chance of no event up to and including each time.

        Parameters
        ----------
        X, times, strata, offset
            As in `predict_cumulative_hazard_function`.

        Returns
        -------
        numpy.ndarray of shape (n_samples, n_times)
        """
        hazard = self.predict_cumulative_hazard_function
        return np.exp(-hazard(X, times, strata=strata, offset=offset))

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        strata: Any = None,
    ) -> float:
        """Harrell's concordance: how often the earlier event has the higher `predict`.

        Ties in the prediction count a half. With strata, only pairs within one count.
        """
        scores, (y, _) = self.predict(X, offset), read_outcomes(y, strata)
        check_consistent_length(scores, y)
        refuse_non_numbers(sample_weight=sample_weight)
        weights = _check_sample_weight(sample_weight, scores, ensure_non_negative=True)
        return concordance(scores, y, weights)

    @property
    def baseline_cumulative_hazard_(self) -> Array:
        """H(t) where X is 0, at `event_times_`; with strata, a row for each."""
        check_is_fitted(self)
        hazards = np.exp(self._log_hazards(self.event_times_))
        return hazards[0] if self.strata_ is None else hazards

    def _log_hazards(self, times: Array) -> Array:
        return np.array(
            [
                np.append(-np.inf, logs)[np.searchsorted(steps, times, side="right")]
                for steps, logs in self._baselines
            ]
        )

    def _codes(self, strata: Any, rows: int) -> Array:
        if (strata is None) != (self.strata_ is None):
            raise ValueError("Give strata here if, and only if, the fit has strata.")
        if strata is None:
            return np.zeros(rows, int)
        places = {label: code for code, label in enumerate(self.strata_)}
        labels = column(np.asarray(strata, dtype=object), rows, "strata")
        if unseen := set(labels) - places.keys():
            raise ValueError(f"The fit has no stratum {unseen.pop()!r}.")
        return np.array([places[label] for label in labels])

    @property
    def _is_centred(self) -> bool:
        return True

    def _outcomes(self, y: Any, strata: Any) -> Any:
        y, self.strata_ = read_outcomes(y, strata)
        return y

    def _as_given(self, y: Array) -> Array:
        """For a scorer: (event, time), and the stratum's label if there are strata."""
        labels = [] if self.strata_ is None else [self.strata_[y["stratum"]]]
        fields = [y["event"], y["time"], *labels]
        return np.rec.fromarrays(
            fields, names=["event", "time", "stratum"][: len(fields)]
        )

    def _read_target(self, y: Array, weights: Array | None) -> tuple[Array, Any]:
        if not (y["event"] if weights is None else y["event"] * weights).any():
            raise ValueError("y holds no event of positive weight: all are censored.")
        return y, weights

    def _loss(self) -> Term:
        return lambda u, y, **weights: dc.cox_loss(
            u, y["time"], y["event"], strata=y["stratum"], ties=self.ties, **weights
        )

    def _likelihood(self) -> Cox:
        return Cox(self.ties)

    def _separates(self, predictor: Array, y: Array) -> bool:
        return concordance(predictor, y, np.ones(len(y))) == 1

    def _adopt(self, fits: Sequence[Fit], samples: Samples) -> None:
        """Also the baselines, as logarithms, since X = 0 may be far from the data."""
        super()._adopt(fits, samples)
        y, counts = samples.y, samples.counts()
        sets = self._likelihood().risk_sets(y, counts)
        risks = Risks(sets, samples.predictor(self.coef_, 0.0))
        order = np.argsort(y["time"])
        order = order[y["event"][order]]
        events, jumps = y[order], risks.log_hazards[order]
        self.event_times_ = np.unique(events["time"])
        strata = range(1 if self.strata_ is None else len(self.strata_))
        self._baselines = [
            (events["time"][own], np.logaddexp.accumulate(jumps[own]))
            for own in (events["stratum"] == code for code in strata)
        ]


def read_outcomes(y: Any, strata: Any) -> tuple[Array, Any]:
    """Events, times and the strata's codes in one array; and the strata's labels."""
    refuse_non_numbers(y=y)
    if (frame := as_frame(y)) is not None:
        fields = {str(c.name): c.to_numpy() for c in frame.iter_columns()}
    else:
        y = np.asarray(y)
        fields = {name: y[name] for name in y.dtype.names or ()}
    if len(fields) == 3 and strata is None:
        strata = fields.pop("stratum", None)
    if len(fields) != 2:
        raise ValueError(
            "y must be a structured array or a frame with the fields (event, time), "
            "such as np.rec.fromarrays([event, time], names='event,time'). A third "
            "may be named stratum."
        )
    refuse_non_numbers(**{f"y's field {name!r}": v for name, v in fields.items()})

    def doubts(name: str) -> tuple[bool, ...]:
        is_binary = np.isin(fields[name], (0, 1)).all()
        return fields[name].dtype != bool, "time" in name.lower(), not is_binary

    event, time = sorted(fields, key=doubts)  # All else equal, the event is first.
    events, times = numbers(fields[event], event), numbers(fields[time], time)
    if not np.isin(events, (0, 1)).all():
        raise ValueError(
            f"y's field {event!r} is read as the event, so it must hold True or 1 for "
            "an event, and False or 0 for a censored sample."
        )
    codes, labels = np.zeros(len(times)), None
    if strata is not None:
        codes = column(label_codes(strata, "strata"), len(times), "strata")
        _, first = np.unique(codes, return_index=True)
        labels = np.asarray(strata).ravel()[first]
    return unstructured_to_structured(np.c_[events, times, codes], _OUTCOME), labels


def concordance(scores: Array, y: Array, weights: Array) -> float:
    """Over the pairs of an event and a sample that outlasts it; NaN if there is none.

    A sample censored at the time of an event outlasts it. Each pair is counted at the
    highest bit in which the ranks of its times differ, which takes O(n log² n).
    """
    _, rank = np.unique(y["time"], return_inverse=True)
    rank = 2 * rank + ~y["event"]
    bits = int(rank.max()).bit_length()
    rank += y["stratum"] << bits
    _, place = np.unique(scores, return_inverse=True)
    n, agreeing, total = len(scores), 0.0, 0.0
    for bit in range(bits):
        is_later, start = (rank >> bit) % 2 == 1, (rank >> bit + 1) * n
        keys, early = (start + place)[is_later], ~is_later & y["event"]
        order = np.argsort(keys)
        sums = np.append(0, weights[is_later][order].cumsum())
        low, own = start[early], (start + place)[early]
        edges = [low, own, own + 1, low + n]
        first, below, level, last = sums[np.searchsorted(keys[order], edges)]
        agreeing += weights[early] @ ((below + level) / 2 - first)
        total += weights[early] @ (last - first)
    return float(agreeing / total) if total else np.nan
