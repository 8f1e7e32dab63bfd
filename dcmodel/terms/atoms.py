"""The cvxpy atoms that carry penalties, and the losses that cvxpy has no atom for.

No penalty has a cone form, and none needs one: the split replaces it by g - h, and h
is only ever linearised.
"""

from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.atom import Atom

from dcmodel.arrays import Array
from dcmodel.errors import ModelError
from dcmodel.terms.cox import Risks, RiskSets
from dcmodel.terms.custom_loss import SampleLoss
from dcmodel.terms.formulas import ExcessOf, Formula


class NumericAtom(Atom):
    """A nonnegative function of its first argument; the others are constants."""

    convex = False
    role = "penalty"

    def sign_from_args(self) -> tuple[bool, bool]:
        return True, False

    def is_atom_convex(self) -> bool:
        return self.convex

    def is_atom_concave(self) -> bool:
        return False

    def is_incr(self, idx: int) -> bool:
        return idx == 0

    def is_decr(self, idx: int) -> bool:
        return False

    def _grad(self, values: list[Array]) -> list[None]:
        return [None] * len(values)

    def graph_implementation(self, *_: Any) -> None:
        raise ModelError(
            f"cvxpy cannot solve a problem that holds {self.name()}; "
            f"give it to dc.Model as the {self.role}."
        )


class Folded(NumericAtom):
    """p(t), entry by entry."""

    def __init__(self, *arguments: Any) -> None:
        *args, self.formula = arguments
        super().__init__(*args)

    def get_data(self) -> list[Formula]:
        return [self.formula]

    def shape_from_args(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*(arg.shape for arg in self.args))

    def sign_from_args(self) -> tuple[bool, bool]:
        return bool(self.formula.limits), False  # a user's own may turn negative

    def numeric(self, values: list[Array]) -> Array:
        self.formula.check(*values[1:])
        return self.formula.value(np.asarray(values[0], float), *values[1:])

    def name(self) -> str:
        return f"{self.formula.name}({self._arguments()})"

    def _arguments(self) -> str:
        named = zip(self.formula.limits, self.args[1:], strict=False)
        settings = [f"{limit[0]}={value.name()}" for limit, value in named]
        return ", ".join([self.args[0].name(), *settings])


class Excess(Folded):
    """p'(0+) t - p(t), entry by entry: convex and nondecreasing."""

    convex = True

    def sign_from_args(self) -> tuple[bool, bool]:
        return True, False

    def numeric(self, values: list[Array]) -> Array:
        return ExcessOf(self.formula).value(np.asarray(values[0], float), *values[1:])

    def name(self) -> str:
        return f"excess[{self.formula.name}]({self._arguments()})"


class InitialSlope(Folded):
    """p'(0+), as a function of the formula's parameters alone."""

    def sign_from_args(self) -> tuple[bool, bool]:
        return True, False

    def numeric(self, values: list[Array]) -> Array:
        self.formula.check(*values)
        return np.broadcast_to(self.formula.initial_slope(*values), self.shape)

    def name(self) -> str:
        return f"slope_at_0[{self.formula.name}]"


def whole_number(k: Any) -> int:
    if np.size(k) != 1 or k < 0 or k % 1:
        raise ModelError(f"k_sparsity needs a whole number k >= 0, but k is {k}.")
    return int(np.asarray(k).item())


class Trimmed(NumericAtom):
    """The sum of all but the k largest entries of t."""

    def shape_from_args(self) -> tuple[int, ...]:
        return ()

    def numeric(self, values: list[Array]) -> float:
        return np.sort(values[0], axis=None)[::-1][whole_number(values[1]) :].sum()

    def name(self) -> str:
        return f"k_sparsity({self.args[0].name()}, k={self.args[1].name()})"


class TopSum(Trimmed):
    """The sum of the k largest entries; unlike cvxpy's, k may be a Parameter."""

    convex = True

    def numeric(self, values: list[Array]) -> float:
        return np.sort(values[0], axis=None)[::-1][: whole_number(values[1])].sum()

    def name(self) -> str:
        return f"sum_largest({self.args[0].name()}, {self.args[1].name()})"


class LossAtom(NumericAtom):
    """A smooth convex function of the predictions, of any sign and monotonicity."""

    convex = True
    role = "loss"

    def __init__(self, pred: cp.Expression, function: Any) -> None:
        self.function = function
        super().__init__(pred)

    def get_data(self) -> list[Any]:
        return [self.function]

    def sign_from_args(self) -> tuple[bool, bool]:
        return False, False

    def is_incr(self, idx: int) -> bool:
        return False

    def cone_form(self) -> cp.Expression:
        """The same function in cvxpy's own atoms."""
        raise ModelError(f"{self} has no cone form, so no cvxpy problem can hold it.")


class CoxLoss(LossAtom):
    function: RiskSets

    def shape_from_args(self) -> tuple[int, ...]:
        return ()

    def numeric(self, values: list[Array]) -> float:
        return Risks(self.function, np.ravel(values[0])).value

    def name(self) -> str:
        return f"cox_loss({self.args[0].name()})"

    def cone_form(self) -> cp.Expression:
        return self.function.cone_form(cp.vec(self.args[0], order="C"))


class CustomLoss(LossAtom):
    """The user's loss of each prediction."""

    function: SampleLoss

    def shape_from_args(self) -> tuple[int, ...]:
        return self.args[0].shape

    def numeric(self, values: list[Array]) -> Array:
        return self.function.value(np.asarray(values[0], float))

    def name(self) -> str:
        return f"custom_loss({self.args[0].name()})"


def without_cone_form(expression: cp.Expression) -> cp.Expression | None:
    """A penalty that a convex solver could not be given, if there is one."""
    seen: set[int] = set()
    waiting = [expression]
    while waiting:
        node = waiting.pop()
        if isinstance(node, Folded | Trimmed) and not node.is_constant():
            return node
        waiting += [arg for arg in node.args if id(arg) not in seen]
        seen.update(map(id, node.args))
    return None
