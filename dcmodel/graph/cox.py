"""Cox's loss as a node of the graph."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from dcmodel.arrays import Array, Matrix, dense
from dcmodel.graph.atoms import Atom
from dcmodel.terms.cox import Risks, RiskSets


@dataclass(eq=False)
class Cox(Atom):
    """Minus the log partial likelihood of one row, which holds all the predictions."""

    sets: RiskSets

    def value(self, u: Array) -> Array:
        return np.array([Risks(self.sets, u[0]).value])

    def gradient(self, u: Array) -> Array:
        risks = Risks(self.sets, u[0])
        return (risks.expected - risks.observed)[None]

    def hessian(self, u: Array, weight: Array) -> Matrix:
        return _Hessian(Risks(self.sets, u[0]), weight[0])

    def sensitivity(self, u: Array, magnitude: Array) -> Array:
        risks = Risks(self.sets, u[0])
        return (risks.expected + risks.observed)[None]

    def express(self, u: cp.Expression, unit: float) -> cp.Expression:
        return self.sets.cone_form(unit * u)


@dataclass
class _Hessian:
    """It is n × n and dense, so it is only ever multiplied."""

    risks: Risks
    weight: float

    def __matmul__(self, columns: Matrix) -> Array:
        return self.weight * self.risks.curved(dense(columns).T).T
