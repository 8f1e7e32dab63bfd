"""What `guarantees` and `gamma_advice` return. All of it is immutable."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

from dcmodel.results import Certificate, Summary


class Optimality(StrEnum):
    """The strongest property that is proved. A weaker one refutes no stronger one."""

    GLOBAL = "global"
    LOCAL = "local"
    STATIONARY = "stationary"
    NONE = "none"


def _number(value: Any) -> str:
    if value is None:
        return "unknown"
    return str(value) if isinstance(value, bool) else f"{value:.4g}"


@dataclass(frozen=True, eq=False, repr=False)
class Finding(Summary):
    """One result, tried at one point.

    Attributes
    ----------
    name : str
    hypothesis : str
    holds : bool
        Whether the hypothesis is established.
    conclusion : str
        What follows or, if it does not hold, why not.
    left, right : float or None
        The two sides of the hypothesis, if it is an inequality that could be evaluated.
    optimality : Optimality or None
        What it proves of optimality, if anything.
    max_nonzeros : int or None
        The bound that it proves on the number of penalised nonzeros, if any.
    assumed : bool
        Whether it rests on the user's `hessian_bound`.
    growth : float
        δ such that the objective rises by ½δ‖w - w*‖₂² where w* is proved the best.
    """

    name: str
    hypothesis: str
    holds: bool
    conclusion: str
    left: float | None = None
    right: float | None = None
    optimality: Optimality | None = None
    max_nonzeros: int | None = None
    assumed: bool = False
    growth: float = 0.0

    def _evidence(self) -> str:
        if self.left is None:
            return self.hypothesis
        return f"{self.hypothesis} ({_number(self.left)} vs {_number(self.right)})"

    def _row(self) -> tuple[str, str]:
        answer = "no" if not self.holds else "assumed" if self.assumed else "yes"
        return self.name, f"{answer}: {self._evidence()}; {self.conclusion}"

    def _summary(self) -> tuple[str, list[tuple[str, str]]]:
        rows = [
            ("hypothesis", self._evidence()),
            ("conclusion" if self.holds else "reason", self.conclusion),
        ]
        rows += [("assumes", "hessian_bound")] * self.assumed
        return f"{self.name}: {'holds' if self.holds else 'does not apply'}", rows


@dataclass(frozen=True, eq=False, repr=False)
class Constants(Summary):
    """The constants of the theorems. None means unknown, and proves nothing.

    Convex terms of P other than the weighted l1 norm, such as a ridge, count with ℓ.
    If a column with a huge mean was centred, these are the centred model's.

    Attributes
    ----------
    strong_convexity : float
        μ: a lower bound on the least eigenvalue of ℓ's Hessian on W.
    loss_lipschitz : float or None
        L: a Lipschitz constant of ∇ℓ, on W and on the segments from 0 to it.
    gradient_at_zero : float or None
        G = ‖∇ℓ(0)‖₂.
    xi_min : float
        The least positive weight of the l1 norm in g; 0 if there is none.
    h_lipschitz, beta : float or None
        Each piece hᵢ exceeds its tangent at w by at most (Lip∇h/2 + β/‖w‖₂)‖d‖₂².
    zeta : float or None
        ζ >= ‖∇hᵢ‖₂.
    assumption_b : bool
        Whether each nonzero entry can move both ways, alone, within W.
    """

    strong_convexity: float
    loss_lipschitz: float | None
    gradient_at_zero: float | None
    xi_min: float
    h_lipschitz: float | None
    beta: float | None
    zeta: float | None
    assumption_b: bool

    def _summary(self) -> tuple[str, list[tuple[str, str]]]:
        return "Constants", [(k, _number(v)) for k, v in asdict(self).items()]


@dataclass(frozen=True, eq=False, repr=False)
class Guarantees(Summary):
    """What is proved of a point. Index it by a result's name for that `Finding`.

    Attributes
    ----------
    optimality : Optimality
        "global", "local", "stationary" or "none".
    assumed : bool
        Whether `optimality` or `unique` rests on the user's `hessian_bound`.
    unique : bool
        Whether the point is proved to be the only global minimiser.
    growth : float
        δ such that the objective at any feasible w is at least ½δ‖w - w*‖₂² higher.
        It is 0 unless `unique`.
    restricted_set : str or None
        For a local minimiser, the points among which it is proved the best.
    findings : tuple of Finding
    constants : Constants or None
        None if the point is not certified.
    certificate : Certificate
    negated : bool
        Whether the model maximises. The findings are then about minus its objective.
    """

    optimality: Optimality
    findings: tuple[Finding, ...]
    certificate: Certificate
    constants: Constants | None = None
    assumed: bool = False
    growth: float = 0.0
    restricted_set: str | None = None
    negated: bool = False

    @property
    def unique(self) -> bool:
        return self.growth > 0

    @property
    def table(self) -> list[dict[str, Any]]:
        """A dict for each finding, ready for `pandas.DataFrame`."""
        return [asdict(finding) for finding in self.findings]

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.findings)

    def __getitem__(self, name: str) -> Finding:
        named = {finding.name: finding for finding in self.findings}
        if name not in named:
            raise KeyError(f"{name!r} was not tried here; try one of {list(named)}.")
        return named[name]

    def _summary(self) -> tuple[str, list[tuple[str, str]]]:
        title = f"Guarantees: {self.optimality}" + ", unique" * self.unique
        rows = [finding._row() for finding in sorted(self, key=lambda f: not f.holds)]
        if self.restricted_set:
            rows.insert(0, ("best among", self.restricted_set))
        if self.negated:
            rows.insert(
                0, ("objective", "negated here, so a minimiser maximises yours")
            )
        return title + ", assuming hessian_bound" * self.assumed, rows


@dataclass(frozen=True, eq=False, repr=False)
class GammaAdvice(Summary):
    """What is known of every d-stationary point, before solving.

    Attributes
    ----------
    global_below : float
        For γ = 0 and any γ below this, each one is a global minimiser. Under
        nonconvex constraints nothing is known, and it is -∞.
    sparse_above : float
        For any γ above this, each one has at most `k` penalised nonzeros. It is
        infinite if no such γ is known.
    k : int or None
        K, if the penalty is a K-sparsity function.
    reasons : tuple of str
        Where each of the two numbers comes from.
    assumed : bool
        Whether they may rest on the user's `hessian_bound`.
    """

    global_below: float
    sparse_above: float
    k: int | None
    reasons: tuple[str, str]
    assumed: bool

    def _summary(self) -> tuple[str, list[tuple[str, str]]]:
        below, above = self.global_below, self.sparse_above
        ranges = (
            f"γ < {below:.6g}" if below > 0 else "no known γ" if below else "γ = 0",
            f"γ > {above:.6g}" if above < float("inf") else "no known γ",
        )
        labels = "global for", f"{self.k or 'K'}-sparse for"
        rows = zip(labels, ranges, self.reasons, strict=True)
        title = "Every d-stationary point is"
        return title + ", assuming hessian_bound," * self.assumed, [
            (label, f"{span}: {reason}") for label, span, reason in rows
        ]
