"""What `sparse_eigen` and `sparse_eigen_path` return."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dcmodel.arrays import Array
from dcmodel.model import Model
from dcmodel.results import Certificate, Result, Status, Summary


@dataclass(frozen=True, eq=False, repr=False)
class EigenResult(Summary):
    """A sparse v with a large vᵀQv, and the evidence that it is stationary.

    Attributes
    ----------
    name : str
        "lam", "tau" or "k".
    level : float
        Its value.
    vector : numpy.ndarray
        v. Its largest entry in size is positive, unless the constraints forbid that.
    value : float
        vᵀQv.
    model : Model
        The problem as declared. It minimises, so its objective is `-objective`.
    result : Result
        The model's own result.
    """

    name: str
    level: float
    vector: Array
    value: float
    model: Model
    result: Result

    @property
    def certificate(self) -> Certificate:
        """Is there a feasible direction in which the objective rises?"""
        return self.result.certificate

    @property
    def status(self) -> Status:
        """Why the loop stopped."""
        return self.result.status

    @property
    def upper_bound(self) -> float | None:
        """With `globally=True`, a number that no feasible objective is above."""
        return -self.result.bounds.bound if self.result.bounds else None

    @property
    def gap(self) -> float | None:
        """With `globally=True`, (upper_bound - objective) / objective."""
        return self.result.gap

    @property
    def support(self) -> Array:
        """The indices of the nonzero entries."""
        return np.flatnonzero(self.vector)

    @property
    def objective(self) -> float:
        """vᵀQv - λ‖v‖₁ in the penalised form, and vᵀQv in the others."""
        return self.value - (self.level * self.tau if self.name == "lam" else 0.0)

    @property
    def tau(self) -> float:
        """‖v‖₁. A global maximiser at any λ is also one at this τ (Proposition 2)."""
        return float(np.abs(self.vector).sum())

    def _summary(self) -> tuple[str, list[tuple[str, str]]]:
        rows = [
            ("value", f"{self.value:.10g}"),
            *[("objective", f"{self.objective:.10g}")] * (self.name == "lam"),
            ("nonzeros", f"{len(self.support)} of {len(self.vector)}"),
            ("l1 norm", f"{self.tau:.6g}"),
            ("verdict", str(self.certificate.verdict)),
        ]
        if self.result.bounds:
            rows += (
                ("upper bound", f"{self.upper_bound:.10g}"),
                ("gap", f"{self.gap:.2g}"),
            )
        if self.name == "lam" and not self.vector.any():
            rows.append(("advice", "Lower lam; or, for few nonzeros, use tau or k."))
        return (
            f"Sparse eigenvector at {self.name} = {self.level:g}: {self.status}",
            rows,
        )


@dataclass(frozen=True, eq=False, repr=False)
class EigenPath(Summary):
    """An `EigenResult` for each value of lam, tau or k, in the order given.

    Attributes
    ----------
    results : tuple of EigenResult
    """

    results: tuple[EigenResult, ...]

    @property
    def levels(self) -> Array:
        """The values of lam, tau or k."""
        return np.array([result.level for result in self])

    @property
    def vectors(self) -> Array:
        """v, with a row for each level."""
        return np.array([result.vector for result in self])

    @property
    def values(self) -> Array:
        """vᵀQv at each level."""
        return np.array([result.value for result in self])

    @property
    def nonzeros(self) -> Array:
        """‖v‖₀ at each level."""
        return np.array([len(result.support) for result in self])

    def __getitem__(self, index: int) -> EigenResult:
        return self.results[index]

    def __len__(self) -> int:
        return len(self.results)

    def __iter__(self) -> Iterator[EigenResult]:
        return iter(self.results)

    def _summary(self) -> tuple[str, list[tuple[str, str]]]:
        levels, counts = self.levels, self.nonzeros
        certified = sum(result.status == Status.CONVERGED for result in self)
        rows = [
            ("levels", f"{len(self)}, from {levels.min():.4g} to {levels.max():.4g}"),
            ("certified", f"{certified} of {len(self)}"),
            ("nonzeros", f"{counts.min()} to {counts.max()}"),
        ]
        return f"Sparse eigenvectors over {self[0].name}", rows
