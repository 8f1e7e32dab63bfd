"""Cox's partial likelihood by running sums: sort once, then O(n) for each vector."""

from functools import cached_property

import cvxpy as cp
import numpy as np
from scipy.linalg.lapack import dtbtrs

from dcmodel.arrays import Array, nonzeros

_NARROW = 30.0  # logarithms within this range can share a unit, which is faster


class RiskSets:
    """Minus the log partial likelihood, as Σₑ cₑ log Sₑ - Σᵢ δᵢwᵢuᵢ, over Σᵢ wᵢ.

    The samples of each stratum are sorted from the last time to the first, with the
    censored before the events of their time. A risk set is then all the samples so
    far, and its sum of wᵢ exp(uᵢ) is a running sum T. For events tied in the places
    a + 1 to b, Breslow's Sₑ is T[b], and Efron's run evenly from T[b] towards T[a].
    """

    def __init__(
        self, time: Array, event: Array, strata: Array, weight: Array, efron: bool
    ) -> None:
        self.size, self.total = len(time), weight.sum()
        order = np.lexsort((event, -time, strata))
        self.order = order = order[weight[order] > 0]
        time, event, self.strata = time[order], event[order], strata[order]
        self.log_weight, weight = np.log(weight[order]), weight[order] / self.total
        self.is_first = np.r_[True, np.diff(self.strata) != 0]
        self.events = events = nonzeros(event)
        self.own = weight[events]
        self.observed = np.bincount(order[events], self.own, self.size)

        differs = self.is_first | np.r_[True, np.diff(time) != 0]
        starts = nonzeros((differs | ~np.roll(event, 1))[events])
        tied = np.diff(np.r_[starts, len(events)])
        first = events[starts].repeat(tied)  # a + 1, for each event
        self.last = first + tied.repeat(tied) - 1  # b
        self.count = (np.add.reduceat(weight[events], starts) / tied).repeat(tied)
        gone = efron * (events - first) / tied.repeat(tied)
        # Sₑ = at_last * T[b] + at_before * T[a], where a stratum starts with T[a] = 0.
        self.at_last, self.at_before = 1 - gone, gone * ~self.is_first[first]
        self.before, self.has_ties = np.maximum(first - 1, 0), gone.any()

    @cached_property
    def pairs(self) -> Array:
        """Places i and j, such that u[i] - u[j] never falls on a ray of descent.

        On such a ray each event is ahead of its whole risk set. It is enough to compare
        a sample j with the last event i that it was at risk for.
        """
        ends, place = np.unique(self.last), np.arange(len(self.order))
        following = np.searchsorted(ends, place, side="right")
        j = place[following < len(ends)]
        i = ends[following[j]]
        return np.array([i, j])[:, self.strata[i] == self.strata[j]]

    def cone_form(self, u: cp.Expression) -> cp.Expression:
        """The same function, in cvxpy's own atoms."""
        place = np.arange(len(self.order))
        rank = place - np.maximum.accumulate(place * self.is_first)
        running = _running_log_sums(u[self.order] + self.log_weight, rank)
        shares = np.array([self.at_last, self.at_before])
        sums = _log_sums(running, np.array([self.last, self.before]), shares)
        return self.count @ sums - self.observed @ u


class Risks:
    """The running sums at one u, each in units of its largest term: none overflows."""

    def __init__(self, sets: RiskSets, u: Array) -> None:
        self.sets, self.u = sets, u[sets.order]
        log_terms = self.u + sets.log_weight
        self._bands: Array | None = None
        if sets.strata[0] == sets.strata[-1] and np.ptp(log_terms) < _NARROW:
            self.log_unit = np.full(len(log_terms), log_terms.max())
        else:
            # Complex numbers are ordered by real part first, so strata start afresh.
            keyed = sets.strata.astype(complex)
            keyed.imag = log_terms
            self.log_unit = np.maximum.accumulate(keyed).imag
            # T[i] = carried * T[i - 1] + terms[i] is a bidiagonal system.
            self._bands = np.ones((2, len(log_terms)), order="F")
            carried = np.where(sets.is_first[1:], -np.inf, -np.diff(self.log_unit))
            self._bands[1, :-1] = -np.exp(carried)
        self.terms = np.exp(log_terms - self.log_unit)
        self.running = self._accumulated(self.terms)
        units = self.log_unit[sets.before] - self.log_unit[sets.last]
        self._at_before = sets.at_before * np.exp(np.minimum(units, 0.0))
        self.sums = self._at_events(self.running)

    def _accumulated(self, terms: Array, backwards: bool = False) -> Array:
        """Running sums along the last axis; backwards is the transposed map."""
        if self._bands is None or not terms.size:
            way = slice(None, None, -1 if backwards else 1)
            return terms[..., way].cumsum(axis=-1)[..., way]
        return dtbtrs(self._bands, terms.T, "L", "T" if backwards else "N", "U")[0].T

    def _at_events(self, running: Array) -> Array:
        sums = running.take(self.sets.last, -1)
        if self.sets.has_ties:
            sums *= self.sets.at_last
            sums += running.take(self.sets.before, -1) * self._at_before
        return sums

    def _spread(self, factors: Array) -> Array:
        """Σₑ factors[e] * (each sample's term in Sₑ), along the last axis."""
        if factors.ndim > 1:
            rows = [self._spread(row) for row in factors]
            return np.reshape(rows, (len(rows), len(self.terms)))
        sets, size = self.sets, len(self.terms)
        reads = np.bincount(sets.last, factors * sets.at_last, size)
        if sets.has_ties:
            reads += np.bincount(sets.before, factors * self._at_before, size)
        return self.terms * self._accumulated(reads, backwards=True)

    def _unsorted(self, values: Array) -> Array:
        whole = np.zeros((*values.shape[:-1], self.sets.size))
        whole[..., self.sets.order] = values
        return whole

    @property
    def value(self) -> float:
        sets = self.sets
        # Measured from the unit of its tie, a term is large only if it fits badly.
        below = self.log_unit[sets.last] - self.u[sets.events]
        return sets.count @ np.log(self.sums) + sets.own @ below

    @cached_property
    def expected(self) -> Array:
        """Each sample's expected number of events, over the total weight."""
        return self._unsorted(self._spread(self.sets.count / self.sums))

    @property
    def observed(self) -> Array:
        return self.sets.observed

    @property
    def log_hazards(self) -> Array:
        """What each sample's event adds to its stratum's cumulative baseline hazard.

        It is a logarithm, and so -inf for a censored sample.
        """
        sets, logs = self.sets, np.full(self.sets.size, -np.inf)
        steps = np.log(sets.total * sets.count / self.sums) - self.log_unit[sets.last]
        logs[sets.order[sets.events]] = steps
        return logs

    def means(self, rows: Array) -> Array:
        """The mean of each row over each event's risk set, weighted by the hazards."""
        terms = np.asarray(rows, float).take(self.sets.order, -1)
        terms *= self.terms
        sums = self._at_events(self._accumulated(terms))
        return np.divide(sums, self.sums, out=sums)

    def curved(self, rows: Array) -> Array:
        """rows @ the Hessian, which is a sum of covariances over the risk sets."""
        factors = self.means(rows) * (self.sets.count / self.sums)
        return rows * self.expected - self._unsorted(self._spread(factors))

    def margins(self) -> Array:
        """For each of `RiskSets.pairs`, how negligible j is in the risk set of i.

        It is a logarithm. Tied events must keep level, so theirs is 0.
        """
        sets, (i, j) = self.sets, self.sets.pairs
        log_sums = self.log_unit + np.log(self.running)
        behind = self.u + sets.log_weight
        behind[sets.events] = np.inf
        behind[sets.last] = log_sums[sets.last]
        return np.maximum(log_sums[i] - behind[j], 0.0)


def _log_sums(u: cp.Expression, places: Array, shares: Array) -> cp.Expression:
    """log Σ shares * exp(u[places]) down two rows, where the second share may be 0."""
    is_single = shares[1] == 0  # then the first term is written as its two halves
    places = np.where(is_single, places[0], places)
    shares = np.where(is_single, shares[0] / 2, shares)
    return cp.log_sum_exp(u[places] + np.log(shares), axis=0)


def _running_log_sums(u: cp.Expression, rank: Array) -> cp.Expression:
    """log Σ exp(u) so far, starting afresh where the rank is 0.

    Summing neighbours in pairs, and recursing on the pairs, needs O(n) cones.
    """
    is_odd, place = rank % 2 == 1, np.arange(len(rank))
    if not len(odd := nonzeros(is_odd)):
        return u
    pairs = cp.log_sum_exp(u[np.array([odd - 1, odd])], axis=0)
    known = cp.hstack([u, _running_log_sums(pairs, rank[odd] // 2)])
    whole_pairs = np.where(rank > 0, len(rank) + is_odd.cumsum() - 1, place)
    shares = np.array([np.ones(len(rank)), (rank > 0) & ~is_odd])
    return _log_sums(known, np.array([whole_pairs, place]), shares)
