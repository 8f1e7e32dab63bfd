"""The models: a thin face over the rest of the package."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import cvxpy as cp
import numpy as np

from dcmodel.arrays import finite_array
from dcmodel.bounds.proof import bounds_of
from dcmodel.certify.verdict import certify_given
from dcmodel.descent.settings import Settings
from dcmodel.descent.varying import Varying
from dcmodel.driver.duals import publish_duals
from dcmodel.driver.path import follow
from dcmodel.driver.solve import Driver
from dcmodel.driver.threshold import zero_threshold
from dcmodel.errors import UNWARNED, ConvergenceWarning, ModelError
from dcmodel.numerics import numerics
from dcmodel.pieces.active import ActivePieces, Piece
from dcmodel.pieces.subproblem import subproblem
from dcmodel.problem.problem import Problem
from dcmodel.problem.reading import Reader
from dcmodel.progress import progress_bar
from dcmodel.results import Certificate, Iteration, Path, Result, Status
from dcmodel.solve.workspace import OutOfTime, Workspace
from dcmodel.structure.declaration import Declaration
from dcmodel.structure.objective import loss_and_penalty
from dcmodel.theory.advice import gamma_advice
from dcmodel.theory.guarantees import guarantees
from dcmodel.theory.report import GammaAdvice, Guarantees
from dcmodel.tolerances import TOLERANCE


class BaseModel:
    """What `Model` and `ConstrainedModel` share.

    A *point* is an array (for one variable), a `{variable: value}` dict, or a `Result`.
    """

    def __init__(self, declaration: Declaration) -> None:
        self._declaration = declaration
        if all(parameter.value is not None for parameter in declaration.parameters):
            self._problem()  # so that bad numbers are refused at once

    @cached_property
    def _reader(self) -> Reader:
        return Reader(self._declaration)

    def _problem(self) -> Problem:
        """The numbers, at the Parameters' current values."""
        return self._reader.problem()

    def __getstate__(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self).items() if name != "_reader"}

    @property
    def loss(self) -> cp.Expression:
        """ℓ, as declared."""
        return self._declaration.loss

    @property
    def penalty(self) -> cp.Expression:
        """P, as declared."""
        return self._declaration.declared.expression

    @property
    def constraints(self) -> list[cp.Constraint]:
        """The constraints, as declared."""
        return list(self._declaration.constraints)

    @property
    def g(self) -> cp.Expression:
        """The convex g of P = g - h, as derived."""
        return self._declaration.declared.g

    @property
    def h(self) -> cp.Expression:
        """The convex h of P = g - h, as derived."""
        return self._declaration.declared.h

    @property
    def variables(self) -> tuple[cp.Variable, ...]:
        """The variables, in order of first appearance."""
        return self._declaration.layout.variables

    @numerics()
    def solve(
        self,
        start: Any = None,
        *,
        restarts: int = 0,
        seed: int = 0,
        tol: float = TOLERANCE,
        max_iter: int = 1000,
        time_limit: float | None = None,
        solver: Any = None,
        solver_options: Mapping[str, Any] | None = None,
        verbose: bool = False,
        callback: Callable[[Iteration], object] | None = None,
        n_jobs: int | None = None,
        method: str = "pieces",
        eps: float = 0.0,
        globally: bool = False,
        gap: float = 1e-4,
    ) -> Result:
        """Descend to a w* with Z'(w*; d) >= 0 for all feasible d, and certify it.

        Sets each variable's `.value`, and each constraint's `.dual_value`. The same
        call gives the same answer.

        Parameters
        ----------
        start : point, optional
            Descend from here, after projection if need be, to the first certified
            point. Without a start, also search for a better one.
        restarts : int
            Further random starts.
        seed : int
            Seeds everything random.
        tol : float
            The certificate's tolerance, relative to the size of the gradient's terms.
        max_iter : int
            The most steps to take.
        time_limit : float, optional
            Seconds, after which the best point so far is returned, as it is on Ctrl-C.
        solver : str or cvxpy solver object, optional
            A cvxpy solver, to run each subproblem through plain cvxpy; or "newton" or
            "conic". By default the back end follows from the model's structure.
        solver_options : dict, optional
            Settings for that solver, as in cvxpy. Without one, they are Clarabel's.
        verbose : bool
            Print a line for each iteration.
        callback : callable, optional
            Called with each `Iteration`.
        n_jobs : int, optional
            Processes for the restarts, as in joblib.
        method : {"pieces", "dca"}
            "dca" is the classical algorithm, which linearises one piece and may stop
            where descent is still possible. Its result is certified like any other.
        eps : float
            Also step over pieces within `eps` of h. Those within a relative 1e-6
            always count.
        globally : bool
            Go on, by branch and bound, until the point is proved to be the best. The
            result then has a `lower_bound` and a `gap`.
        gap : float
            With `globally`, stop once objective - lower bound <= gap * |objective|.

        Returns
        -------
        Result
            With a `ConvergenceWarning`, unless its status is `converged`.

        Raises
        ------
        InfeasibleError
            If W is shown to be empty, or no feasible point was found.
        UnboundedError
            If the objective is shown to fall without limit along a feasible ray.
        """
        settings = Settings(
            restarts,
            seed,
            tol,
            max_iter,
            time_limit,
            solver,
            verbose,
            callback,
            n_jobs,
            method,
            eps,
            globally,
            gap,
            solver_options,
            sense=self._declaration.sense,
        )
        deadline, problem = settings.deadline(), self._problem()
        x = None if start is None else problem.layout.flatten(start)
        result = Driver(
            self._declaration, Workspace(problem), settings, settings.new_solver()
        ).solve(x, deadline)
        if result.status != Status.CONVERGED:
            _warn("The solve", result)
        self._publish(problem, result)
        return settings.shown(result)

    @numerics()
    def path(
        self,
        parameter: cp.Parameter,
        values: Any,
        *,
        start: Any = None,
        until: Callable[[Result], bool] | None = None,
        search: bool = True,
        **options: Any,
    ) -> Path:
        """w*(θ) for each value θ of a Parameter: warm-started, and each one certified.

        Leaves the Parameter and the variables at the last value reached.

        Parameters
        ----------
        parameter : cvxpy.Parameter
            Any Parameter of the model, such as lam, gamma, beta or k.
        values : sequence
            Taken in order. Go from sparse solutions to dense ones.
        start : point, optional
            The start for the first value.
        until : callable, optional
            Ends the path after the first `Result` for which it returns true. It may
            change other Parameters, for the values that follow.
        search : bool
            Also look for a lower objective near each warm start. Without this the path
            is faster, and follows one branch of stationary points while that lasts.
        **options
            As for `solve`. `time_limit` is for the whole path, which it cuts short.

        Returns
        -------
        Path
        """
        settings = Settings(**options, search=search, sense=self._declaration.sense)
        values = finite_array(values, "values")
        if not values.ndim or not len(values):
            raise ModelError("values must be a sequence with at least one value.")
        results: list[Result] = []
        x = None if start is None else self._declaration.layout.flatten(start)
        interrupted = False
        with Varying(self._reader, parameter) as varying:
            found = follow(
                varying,
                values,
                x,
                settings,
                until and (lambda r: until(settings.shown(r))),
            )
            try:
                for result in progress_bar(found, total=len(values)):
                    results.append(result)
                    if result.status in (Status.INTERRUPTED, Status.TIME_LIMIT):
                        break
            except KeyboardInterrupt, OutOfTime:
                if not results:
                    raise
                interrupted = True
        failed = [result for result in results if result.status != Status.CONVERGED]
        if failed:
            _warn(
                f"The path, at {len(failed)} of its {len(values)} values,", failed[-1]
            )
        elif interrupted:
            warnings.warn(
                "The path was interrupted, or ran out of time.",
                ConvergenceWarning,
                stacklevel=3,
            )
        varying.assign(values[len(results) - 1])
        self._publish(self._problem(), results[-1])
        return Path(
            parameter.name(),
            values[: len(results)],
            tuple(map(settings.shown, results)),
        )

    @numerics()
    def lam_max(self, parameter: cp.Parameter) -> float:
        """The least λ at which it is stationary for all that is penalised to be zero.

        For least squares with SCAD or MCP this is ‖Xᵀy‖∞ / n, where paths begin.

        Parameters
        ----------
        parameter : cvxpy.Parameter
            A scalar that the penalty grows with, such as lam or gamma.
        """
        with Varying(self._reader, parameter) as varying:
            return zero_threshold(varying)

    @numerics()
    def certify(self, point: Any, *, tol: float = TOLERANCE) -> Certificate:
        """Is Z'(w; d) >= 0 for every feasible direction d, on every active piece?

        Parameters
        ----------
        point : point
            From any solver.
        tol : float
            As for `solve`.
        """
        problem = self._problem()
        return certify_given(
            Workspace(problem), problem.layout.flatten(point), Settings(tol=tol).tol
        )

    @numerics()
    def guarantees(self, point: Any, *, hessian_bound: Any = None) -> Guarantees:
        """Is Z(w) >= Z(w*) proved for all w in W, for those near w*, or for neither?

        Certifies the point, then evaluates each theorem's hypotheses at it.

        Parameters
        ----------
        point : point
            From any solver.
        hessian_bound : float or array, optional
            H with ∇²ℓ(w) ⪰ H for *every* w in W, in place of the derived one: a number,
            a diagonal or a matrix, over the entries in the order of `Result.x`. What
            rests on it is marked as assumed. A Hessian at w* is not such a bound.

        Returns
        -------
        Guarantees
        """
        problem = self._problem()
        x = problem.layout.flatten(point)
        proved = bounds_of(point, self._declaration)
        report = guarantees(problem, x, hessian_bound, proved)
        return replace(report, negated=self._declaration.sense < 0)

    @numerics()
    def active_pieces(self, point: Any, eps: float = 0.0) -> ActivePieces:
        """A_ε(w) = {i : hᵢ(w) >= h(w) - ε}, as a lazy iterable with a `.count`."""
        problem = self._problem()
        return ActivePieces(
            problem, problem.layout.flatten(point), eps=Settings(eps=eps).eps
        )

    def subproblem(self, piece: Piece) -> cp.Problem:
        """Minimise ℓ + γ(g - hᵢ linearised) over W, as an ordinary cvxpy problem.

        Its objective lies above Z, and touches it at the piece's point if the piece
        is active. For a `ConstrainedModel`, g - hᵢ linearised is held below β instead.
        """
        problem = self._problem()
        if not isinstance(piece, Piece) or _functions(
            piece.source.problem
        ) != _functions(problem):
            raise ModelError(
                "Give a piece from this model's active_pieces, taken at the "
                "Parameters' current values."
            )
        return subproblem(self._declaration, problem, piece)

    @numerics()
    def objective(self, point: Any) -> float:
        """ℓ(w) + γP(w), or ℓ(w) for a `ConstrainedModel`, feasible or not."""
        problem = self._problem()
        return self._declaration.sense * problem.objective(
            problem.layout.flatten(point)
        )

    def _publish(self, problem: Problem, result: Result) -> None:
        publish_duals(self._declaration, problem, result)
        x = result.x
        for variable, entries in zip(self.variables, result.layout.slices, strict=True):
            variable.save_value(x[entries].reshape(variable.shape))


class Model(BaseModel):
    """Minimise Z(w) = ℓ(w) + γP(w) over w in W, where P = g - h.

    Parameters
    ----------
    loss : cvxpy.Expression or float
        ℓ: convex and scalar. It may be 0.
    penalty : cvxpy.Expression or float
        P: built-in penalties, or any expression that has a known split into g - h.
    constraints : sequence of cvxpy.Constraint
        The convex ones make up W, together with the variables' own attributes. The
        others may be any inequalities and equalities whose sides split into g - h;
        `stationary` then means B-stationary.
    gamma : float or cvxpy.Parameter
        γ >= 0.

    Raises
    ------
    ModelError
        If the model is malformed; the message names the cause and the remedy.

    Examples
    --------
    >>> import dcmodel as dc
    >>> w = cp.Variable(3)
    >>> model = dc.Model(cp.sum_squares(w - np.array([0.5, 1.5, 2])) / 2, dc.mcp(w, 1))
    >>> model.solve()[w]
    array([0.  , 0.75, 1.5 ])
    """

    def __init__(
        self, loss: Any, penalty: Any = 0, constraints: Any = (), gamma: Any = 1.0
    ) -> None:
        super().__init__(
            Declaration(loss, penalty, constraints, gamma, constrained=False)
        )

    @classmethod
    def from_problem(cls, problem: cp.Problem) -> Self:
        """Minimise, or maximise, a cvxpy problem's objective under its constraints.

        Objective values have the problem's own sense. `loss` and `penalty` add up to
        the objective or, if that is maximised, to its negative.

        Parameters
        ----------
        problem : cvxpy.Problem
            It need not follow the DCP rules, as long as each part splits into g - h.

        Examples
        --------
        >>> import dcmodel as dc
        >>> w = cp.Variable(2, bounds=[-1, 2])
        >>> problem = cp.Problem(cp.Maximize(cp.norm1(w)))
        >>> dc.Model.from_problem(problem).solve().objective
        4.0
        """
        if not isinstance(problem, cp.Problem):
            raise ModelError(f"Give a cp.Problem, not {type(problem).__name__}.")
        sense = -1 if isinstance(problem.objective, cp.Maximize) else 1
        objective = problem.objective.expr if sense > 0 else -problem.objective.expr
        model = cls(*loss_and_penalty(objective), problem.constraints)
        model._declaration.sense = sense
        return model

    @property
    def gamma(self) -> Any:
        """γ: the Parameter, if it was given as one, or else the number."""
        return _level(self._declaration)

    @numerics()
    def gamma_advice(self, *, hessian_bound: Any = None) -> GammaAdvice:
        """For which γ is every d-stationary point global, and for which K-sparse?

        Parameters
        ----------
        hessian_bound : float or array, optional
            As for `guarantees`.

        Returns
        -------
        GammaAdvice
        """
        return gamma_advice(self._problem(), hessian_bound)


class ConstrainedModel(BaseModel):
    """Minimise ℓ(w) over w in W, subject to P(w) <= β.

    It is `Model(loss, 0, [*constraints, penalty <= beta])`, under the paper's name.
    With `k_sparsity(w, k)` and β = 0, the answer has at most k nonzeros, exactly.

    Parameters
    ----------
    loss, penalty, constraints
        As for `Model`.
    beta : float or cvxpy.Parameter
        β.
    """

    def __init__(
        self, loss: Any, penalty: Any, beta: Any, constraints: Any = ()
    ) -> None:
        super().__init__(
            Declaration(loss, penalty, constraints, beta, constrained=True)
        )

    @property
    def beta(self) -> Any:
        """β: the Parameter, if it was given as one, or else the number."""
        return _level(self._declaration)


def _functions(problem: Problem) -> list[object]:
    return [
        problem.penalty,
        *(constraint.penalty for constraint in problem.constraints),
    ]


def _level(declaration: Declaration) -> Any:
    level = declaration.level
    return level if level.parameters() else np.asarray(level.value).item()


def _warn(what: str, result: Result) -> None:
    if UNWARNED.get():
        return
    warnings.warn(
        f"{what} ended with status '{result.status}' and verdict "
        f"'{result.certificate.verdict}'. {result.advice}",
        ConvergenceWarning,
        stacklevel=4,
    )
