"""`sparse_eigen` and its path."""

import warnings
from collections.abc import Iterable
from typing import Any

from dcmodel.arrays import finite_array
from dcmodel.descent.settings import Settings
from dcmodel.eigen.problem import Constraints, Problem
from dcmodel.eigen.reading import read_level, read_levels, read_pencil
from dcmodel.eigen.results import EigenPath, EigenResult
from dcmodel.errors import ConvergenceWarning, ModelError
from dcmodel.numerics import numerics
from dcmodel.results import Status
from dcmodel.tolerances import TOLERANCE

_WARM_SHARE = 0.25  # of the search's usual effort, for a level with a solved neighbour


@numerics()
def sparse_eigen(
    Q: Any = None,
    C: Any = None,
    *,
    lam: float | None = None,
    tau: float | None = None,
    k: int | None = None,
    factor: Any = None,
    constraints: Constraints | None = None,
    start: Any = None,
    restarts: int = 0,
    seed: int = 0,
    tol: float = TOLERANCE,
    globally: bool = False,
    gap: float = 1e-4,
    time_limit: float | None = None,
) -> EigenResult:
    """Maximise vᵀQv subject to vᵀCv <= 1, with v made sparse by lam, tau or k.

    The answer is the best stationary point that a search finds, and is certified as
    stationary; as global only with `globally`. The same call gives the same answer.

    Parameters
    ----------
    Q : (p, p) array_like
        Symmetric and positive semidefinite.
    C : (p, p) or (p,) array_like, optional
        Positive definite, or the diagonal of such a matrix. The default is I.
    lam : float
        Subtract λ‖v‖₁. As λ grows, v jumps to 0, often from many nonzeros.
    tau : float
        Require ‖v‖₁ <= τ.
    k : int
        Require ‖v‖₀ <= k. Give exactly one of lam, tau and k.
    factor : (n, p) array_like, optional
        F, in place of Q = FᵀF, which is then never formed.
    constraints : callable, optional
        From the cvxpy variable v to a list of convex constraints on it.
    start : (p,) array_like, optional
        Descend from this direction instead of searching. v = 0 is still compared.
    restarts : int
        Further random starts.
    seed : int
        Seeds everything random.
    tol : float
        The certificate's tolerance, as for `Model.solve`.
    globally, gap, time_limit
        As for `Model.solve`. The result then has an `upper_bound` and a `gap`. With k,
        and no constraints but on signs, about a hundred variables can be proved.

    Returns
    -------
    EigenResult
        With a `ConvergenceWarning`, unless it is certified.

    Raises
    ------
    ModelError
        If an argument is malformed; the message names the remedy.
    InfeasibleError
        If no v that meets the constraints was found.

    Examples
    --------
    >>> sparse_eigen([[2, 1, 0], [1, 2, 0], [0, 0, 2.5]], k=2).vector.round(4)
    array([0.7071, 0.7071, 0.    ])
    """
    name, value = _chosen(lam=lam, tau=tau, k=k)
    level, pencil = read_level(name, value), read_pencil(Q, C, factor)
    if start is not None:
        start = finite_array(start, "start")
        if start.shape != (pencil.size,):
            raise ModelError(
                f"start must have shape ({pencil.size},), not {start.shape}."
            )
        start = pencil.C.normalised(start)
    settings = Settings(
        restarts, seed, tol, time_limit=time_limit, globally=globally, gap=gap
    )
    problem = Problem(pencil, constraints, settings)
    result = problem.solve(name, level, start, share=float(start is None))
    _warn_of_failures([result])
    return result


@numerics()
def sparse_eigen_path(
    Q: Any = None,
    C: Any = None,
    *,
    lam: Any = None,
    tau: Any = None,
    k: Any = None,
    factor: Any = None,
    constraints: Constraints | None = None,
    restarts: int = 0,
    seed: int = 0,
    tol: float = TOLERANCE,
    globally: bool = False,
    gap: float = 1e-4,
    time_limit: float | None = None,
) -> EigenPath:
    """v(θ) for each θ in a sequence of values of lam, tau or k, each one certified.

    The values are solved from the tightest to the loosest, each from the last answer
    and from fresh starts, so the objective never falls as the problem is loosened.

    Parameters
    ----------
    lam, tau, k : sequence
        Exactly one of them, in any order.
    Q, C, factor, constraints, restarts, seed, tol, globally, gap, time_limit
        As for `sparse_eigen`.

    Returns
    -------
    EigenPath
        In the order given. After Ctrl-C, it has the values that were reached.
    """
    name, value = _chosen(lam=lam, tau=tau, k=k)
    levels = read_levels(name, value)
    if levels.ndim != 1 or not len(levels):
        raise ModelError(f"{name} must be a sequence with at least one value.")
    pencil = read_pencil(Q, C, factor)
    settings = Settings(
        restarts, seed, tol, time_limit=time_limit, globally=globally, gap=gap
    )
    problem = Problem(pencil, constraints, settings)
    results, last = {}, None
    for level in sorted(set(levels.tolist()), reverse=name == "lam"):
        share = 1.0 if last is None else _WARM_SHARE
        results[level] = problem.solve(name, level, last, share)
        last = results[level].vector
        if results[level].status == Status.INTERRUPTED:
            break
    _warn_of_failures(results.values())
    return EigenPath(
        tuple(results[level] for level in levels.tolist() if level in results)
    )


def _chosen(**options: Any) -> tuple[str, Any]:
    given = [(name, value) for name, value in options.items() if value is not None]
    if len(given) != 1:
        raise ModelError(
            "Give exactly one of lam (an l1 penalty), tau (a bound on the l1 norm) "
            "and k (the most nonzeros)."
        )
    return given[0]


def _warn_of_failures(results: Iterable[EigenResult]) -> None:
    failed = [result for result in results if result.status != Status.CONVERGED]
    if failed:
        levels = ", ".join(f"{result.level:g}" for result in failed)
        warnings.warn(
            f"The vector is not certified at {failed[0].name} = {levels}. "
            f"{failed[0].result.advice}",
            ConvergenceWarning,
            stacklevel=4,
        )
