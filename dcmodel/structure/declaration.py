"""A model as declared: checked and split once, then compiled on demand."""

from itertools import compress
from operator import not_
from typing import Any

import cvxpy as cp
import numpy as np

from dcmodel.arrays import Array, dense
from dcmodel.errors import ModelError
from dcmodel.graph.compiler import Compiler
from dcmodel.graph.linear import Input, Linear
from dcmodel.graph.point import Evaluation
from dcmodel.numerics import numerics
from dcmodel.structure import checks
from dcmodel.structure.attributes import implicit_constraints
from dcmodel.structure.batches import batched
from dcmodel.structure.differences import PLAIN, Difference, grouped
from dcmodel.structure.internals import domain, reserve_ids
from dcmodel.structure.layout import Layout
from dcmodel.structure.products import SizeOf
from dcmodel.structure.split import split
from dcmodel.terms.atoms import Folded


class Declaration:
    """Problem (1) with `level` as γ or, if `constrained`, (3) with `level` as β."""

    sense = 1  # or -1, if the user maximises the negative of this objective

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
        penalty = checks.scalar_expression(penalty, "penalty")
        self.level = checks.scalar_expression(level, self.level_name)
        self.constraints = checks.constraint_list(constraints)
        # The walk refuses oversized trees, so it comes before cvxpy's recursions.
        typed = checks.nodes_of([self.loss, penalty, self.level, *self.constraints])
        variables = [node for node in typed if isinstance(node, cp.Variable)]
        self.batches = batched(self.constraints)
        rows = [batch.constraint for batch in self.batches]
        nodes = self._checked_nodes(penalty, rows)
        is_convex = [not isinstance(c, PLAIN) or c.is_dcp() for c in rows]
        self.convex = list(compress(rows, is_convex))
        checks.check_convex(self.loss, self.convex)

        every = {id(node): node for found in nodes.values() for node in found}.values()
        if not variables:
            raise ModelError("The model has no variables.")
        self.layout = Layout(variables)
        self.parameters = _parameters(every)
        self._unsplit = penalty, list(compress(rows, map(not_, is_convex)))
        self.is_balanced = True  # until the split meets a product
        self._split(self._unknown_size)
        # An atom's domain is part of W.
        domains = [(node, own) for node in every if (own := domain(node))]
        self.restricted = [node for node, _ in domains]
        rows = self.convex + [c for _, own in domains for c in own]
        self.convex_rows = rows + [
            c for v in variables for c in implicit_constraints(v)
        ]

        self._sort_parameters(nodes["loss"], nodes["penalty"])
        self._start_compiler()

    def _split(self, size_of: SizeOf) -> None:
        penalty, constraints = self._unsplit
        self.declared = Difference(penalty, *split(penalty, size_of), self.level)
        self.penalty = self.declared
        # In groups, each of which becomes one function with many rows.
        self.nonconvex = grouped(constraints, size_of)
        if self.constrained:
            zero = cp.Constant(0.0)
            self.penalty = Difference(zero, zero, zero, [])
            self.nonconvex.append([self.declared])

    def _unknown_size(self, factor: cp.Expression) -> Array:
        self.is_balanced = False
        return np.ones(factor.shape)

    def balance(self, units: Array) -> None:
        """Split again, with the factors of each product scaled to be alike in size."""
        typical = Evaluation(units)

        def size_of(factor: cp.Expression) -> Array:
            sizes = typical.magnitude(self.compile(factor)).reshape(factor.shape)
            return np.where((sizes > 0) & (sizes < np.inf), sizes, 1.0)

        self._split(size_of)
        self.is_balanced = True

    def _checked_nodes(
        self, penalty: cp.Expression, rows: list[cp.Constraint]
    ) -> dict[str, list[Any]]:
        """The nodes of each part of the model, once it is known to be well formed."""
        roots = {
            "loss": [self.loss],
            "penalty": [penalty],
            self.level_name: [self.level],
            "constraints": rows,
        }
        nodes = {role: checks.nodes_of(trees) for role, trees in roots.items()}
        for role, found in nodes.items():
            checks.check_nodes(found, role)
        if not self.level.is_constant():
            raise ModelError(f"{self.level_name} must be a number or a Parameter.")
        return nodes

    def _sort_parameters(self, loss: list[Any], penalty: list[Any]) -> None:
        """From the nodes of the loss and the penalty: what each Parameter affects."""
        self._bounds_only = _ids(self.parameters) - _ids(loss + penalty)
        self._moves_region = _ids(
            [*checks.nodes_of(self.convex_rows), *self.layout.variables]
        )
        # Parameters that do more than to be a formula's own settings.
        uses, operands = (
            [*loss, *checks.nodes_of([self.level])],
            [self.declared.expression],
        )
        parts = ((f.expression, f.bound) for group in self.nonconvex for f in group)
        uses += checks.nodes_of(e for pair in parts for e in pair if e is not None)
        for node in penalty:
            if not node.is_constant():
                uses.append(node)
                operands += node.args[:1] if isinstance(node, Folded) else node.args
        uses += checks.nodes_of(node for node in operands if node.is_constant())
        self._moves_graphs = _ids(uses) | self._moves_region

    def only_tunes(self, parameter: cp.Parameter) -> bool:
        """Does it do nothing but set numbers in the penalty's formulas?"""
        may_be_read = any(isinstance(p, cp.CallbackParam) for p in self.parameters)
        return id(parameter) not in self._moves_graphs and not may_be_read

    def _start_compiler(self) -> None:
        self.source = Input(self.layout.size)
        several = len(self.layout.variables) > 1
        entries = np.arange(self.layout.size)
        self.compile = Compiler(
            {
                id(v): Linear.of(self.source, entries[at] if several else None)
                for v, at in zip(self.layout.variables, self.layout.slices, strict=True)
            }
        )
        self._values: dict[int, Any] = {}
        self.region_version = 0  # counts the changes to W's Parameters

    def __getstate__(self) -> dict[str, Any]:
        penalty = self.declared.expression
        parts = self.loss, penalty, self.constraints, self.level, self.constrained
        return {"parts": parts, "sense": self.sense}

    def __setstate__(self, state: dict[str, Any]) -> None:
        loss, penalty, constraints, level, _ = state["parts"]
        reserve_ids(checks.nodes_of([loss, penalty, level, *constraints]))
        self._declare(*state["parts"])
        self.sense = state.get("sense", 1)

    def read_gamma(self) -> float:
        gamma = 0.0 if self.constrained else float(self.compile(self.level).offset[0])
        if not 0 <= gamma < np.inf:
            raise ModelError(f"gamma must be finite and >= 0, but is {gamma:g}.")
        return gamma

    def read_bound(self, function: Difference) -> float:
        if function.bound is None:
            return 0.0
        beta = float(self.compile(function.bound).offset[0])
        if not np.isfinite(beta):
            raise ModelError(f"beta must be finite, but is {beta:g}.")
        return beta

    def read_parameters(self) -> None:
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
                self.compile.forget(parameter)
                self.region_version += key in self._moves_region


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
