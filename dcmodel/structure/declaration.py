"""A model as declared: checked and split once, then compiled on demand."""

from typing import Any

import cvxpy as cp
import numpy as np

from dcmodel.arrays import dense
from dcmodel.errors import ModelError
from dcmodel.graph.atoms import Opaque
from dcmodel.graph.compiler import Compiler
from dcmodel.graph.linear import Input, Linear
from dcmodel.graph.point import atoms_in
from dcmodel.numerics import numerics
from dcmodel.problem.penalty import Penalty
from dcmodel.problem.problem import Program
from dcmodel.problem.region import Region, read_region
from dcmodel.solve.reduction import reduce_tall
from dcmodel.structure import checks
from dcmodel.structure.attributes import implicit_constraints
from dcmodel.structure.internals import domain, reserve_ids
from dcmodel.structure.layout import Layout
from dcmodel.structure.split import split
from dcmodel.terms.atoms import Folded

WIDEST = 100  # with more variables, a working set is cheaper than a factorisation


class Declaration:
    """Problem (1) with `level` as γ or, if `constrained`, (3) with `level` as β."""

    def __init__(
        self, loss: Any, penalty: Any, constraints: Any, level: Any, constrained: bool
    ) -> None:
        self._declare(loss, penalty, constraints, level, constrained)

    @numerics()
    def _declare(
        self, loss: Any, penalty: Any, constraints: Any, level: Any, constrained: bool
    ) -> None:
        self.constrained = constrained
        self.level_name = "beta" if constrained else "gamma"
        self.loss = checks.scalar_expression(loss, "loss")
        self.penalty = checks.scalar_expression(penalty, "penalty")
        self.level = checks.scalar_expression(level, self.level_name)
        self.constraints = checks.constraint_list(constraints)
        nodes = self._checked_nodes()

        every = {id(node): node for found in nodes.values() for node in found}.values()
        variables = [node for node in every if isinstance(node, cp.Variable)]
        if not variables:
            raise ModelError("The model has no variables.")
        self.layout = Layout(variables)
        self.parameters = _parameters(every)
        self.g, self.h, self._assumed_nonneg = split(self.penalty)
        # An atom's domain is part of W.
        self._rows = self.constraints + [c for node in every for c in domain(node)]
        self._rows += [c for v in variables for c in implicit_constraints(v)]

        self._sort_parameters(nodes["loss"], nodes["penalty"])
        self._start_compiler()
        if all(parameter.value is not None for parameter in self.parameters):
            self.program()

    def _checked_nodes(self) -> dict[str, list[Any]]:
        """The nodes of each part of the model, once it is known to be well formed."""
        roots = {
            "loss": [self.loss],
            "penalty": [self.penalty],
            self.level_name: [self.level],
            "constraints": self.constraints,
        }
        nodes = {role: checks.nodes_of(trees) for role, trees in roots.items()}
        for role, found in nodes.items():
            checks.check_nodes(found, role)
        checks.check_convex(self.loss, self.constraints)
        if not self.level.is_constant():
            raise ModelError(f"{self.level_name} must be a number or a Parameter.")
        return nodes

    def _sort_parameters(self, loss: list[Any], penalty: list[Any]) -> None:
        """From the nodes of the loss and the penalty: what each Parameter affects."""
        self._bounds_only = _ids(self.parameters) - _ids(loss + penalty)
        self._moves_region = _ids(
            [*checks.nodes_of(self._rows), *self.layout.variables]
        )
        # Parameters that do more than to be a formula's own settings.
        uses = [self.penalty, *loss, *checks.nodes_of([self.level])]
        for node in penalty:
            if not isinstance(node, cp.Parameter):
                is_fold = isinstance(node, Folded) and not node.is_constant()
                uses += [node, *(node.args[:1] if is_fold else node.args)]
        self._moves_graphs = _ids(uses) | self._moves_region

    def only_tunes(self, parameter: cp.Parameter) -> bool:
        """Does it do nothing but set numbers in the penalty's formulas?"""
        may_be_read = any(isinstance(p, cp.CallbackParam) for p in self.parameters)
        return id(parameter) not in self._moves_graphs and not may_be_read

    def _start_compiler(self) -> None:
        self._source = Input(self.layout.size)
        several = len(self.layout.variables) > 1
        entries = np.arange(self.layout.size)
        self._compile = Compiler(
            {
                id(v): Linear.of(self._source, entries[at] if several else None)
                for v, at in zip(self.layout.variables, self.layout.slices, strict=True)
            }
        )
        self._values: dict[int, Any] = {}
        self._region: Region | None = None
        self._loss: tuple[Any, Any] = None, None  # as compiled, and as reduced
        self._penalty: Penalty | None = None

    def __getstate__(self) -> dict[str, Any]:
        parts = self.loss, self.penalty, self.constraints, self.level, self.constrained
        return {"parts": parts}

    def __setstate__(self, state: dict[str, Any]) -> None:
        loss, penalty, constraints, level, _ = state["parts"]
        reserve_ids(checks.nodes_of([loss, penalty, level, *constraints]))
        self._declare(*state["parts"])

    @np.errstate(all="ignore")
    def program(self, previous: Program | None = None, widest: int = WIDEST) -> Program:
        """The numeric problem now. It shares work with `previous` where it can.

        Tall least squares is reduced if it has up to `widest` variables.
        """
        self._read_parameters()
        level, compile = self._read_level(), self._compile
        source = compile(self.loss), widest
        if self._loss[0] != source:
            self._loss = source, reduce_tall(*source)
        if self._region is None:
            variables = self.layout.variables
            self._region = read_region(self._rows, variables, self._source, compile)
        penalty = self._read_penalty()
        gamma, beta = (0.0, level) if self.constrained else (level, None)
        loss, region = self._loss[1], self._region
        program = Program(self.layout, loss, penalty, region, gamma, beta)
        if previous and previous.loss is loss and previous.region is region:
            program.shared = previous.shared
        elif previous:
            program.shared["working"] = previous.working
        return program

    def compiled_penalty(self) -> Penalty:
        self._read_parameters()
        return self._read_penalty()

    def _read_level(self) -> float:
        level = float(self._compile(self.level).offset[0])
        if not np.isfinite(level) or (level < 0 and not self.constrained):
            bound = "" if self.constrained else " and >= 0"
            raise ModelError(
                f"{self.level_name} must be finite{bound}, but is {level:g}."
            )
        return level

    def _read_parameters(self) -> None:
        """Forget what was compiled from Parameters that have changed."""
        for parameter in self.parameters:
            if parameter.value is None:
                raise ModelError(f"The Parameter {parameter} has no value; set .value.")
            value, key = parameter.value, id(parameter)
            known = self._values.get(key)
            if known is None or not np.array_equal(known, dense(value)):
                name = f"The Parameter {parameter}"
                checks.check_numbers(value, name, key in self._bounds_only)
                self._values[key] = np.array(dense(value))
                self._compile.forget(parameter)
                if key in self._moves_region:
                    self._region = None

    def _read_penalty(self) -> Penalty:
        if self._penalty and self._penalty.declared is self._compile(self.penalty):
            return self._penalty
        for factor in self._assumed_nonneg:
            if np.min(factor.value) < 0:
                raise ModelError(f"The penalty's factor {factor} must not be negative.")
        declared, g, h = map(self._compile, (self.penalty, self.g, self.h))
        for atom in atoms_in(h):
            if isinstance(atom, Opaque):
                raise ModelError(
                    f"The penalty subtracts {atom.template}, but there is no rule for "
                    f"the pieces of {type(atom.template).__name__}. Write it with "
                    "maxima, absolute values, 1-, 2- and max-norms, and smooth atoms."
                )
        nonneg = self.penalty.is_nonneg()
        self._penalty = Penalty(declared, g, h, self.layout.size, nonneg)
        return self._penalty


def _parameters(nodes: Any) -> list[cp.Parameter]:
    """By identity, and with those that hide in exponents, thresholds and bounds."""
    found = {}
    for node in nodes:
        if isinstance(node, cp.Parameter | cp.Variable | cp.Power | cp.HuberAtom):
            found.update({id(p): p for p in node.parameters()})
    return list(found.values())


def _ids(nodes: Any) -> set[int]:
    """The ids of the Parameters among the nodes."""
    return {id(parameter) for parameter in _parameters(nodes)}
