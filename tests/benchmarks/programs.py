"""General DC programs, against the best of five starts of dccp.

The kinds of problem are those of Shen, Diamond, Gu and Boyd (2016). Both tools get the
same cvxpy problem, and the clock includes writing it down.
"""

import itertools
import signal
import warnings
from contextlib import contextmanager, suppress

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

import dcmodel as dc

from .table import duration, print_table, ratio, target
from .timing import timed

# The five starts get this long, or this many times what dcmodel took if that is more.
# A start that is cut short does not count.
PEER_SECONDS, PEER_FACTOR = 12, 2.2
SLACK = 1e-3  # by how much dccp lets a constraint be violated


def circle_packing(rng, n):
    r, c = rng.uniform(1, 3, n), cp.Variable((n, 2))
    pairs = itertools.combinations(range(n), 2)
    apart = [cp.norm(c[i] - c[j]) >= r[i] + r[j] for i, j in pairs]
    return cp.Problem(cp.Minimize(cp.max(cp.max(cp.abs(c), axis=1) + r)), apart)


def boolean_least_squares(rng, n):
    # Each observation mixes a few neighbouring signs, as a channel with echoes does.
    A = sp.diags_array(
        list(rng.normal(size=(7, n))), offsets=range(0, -7, -1), shape=(n + 6, n)
    )
    y, x = A @ rng.choice([-1, 1], n) + 0.7 * rng.normal(size=n + 6), cp.Variable(n)
    return cp.Problem(cp.Minimize(cp.norm(A.tocsr() @ x - y)), [cp.square(x) == 1])


def path_planning(rng, steps, obstacles):
    centres = rng.uniform(1.5, 8.5, (obstacles, 2))
    radii = rng.uniform(0.6, 1, obstacles) * 2.5 / obstacles**0.5
    x, length = cp.Variable((steps + 1, 2)), cp.Variable()
    constraints = [x[0] == 0, x[-1] == 10]
    constraints += [cp.norm(cp.diff(x), axis=1) <= length / steps]
    constraints += [
        cp.norm(x - c[None], axis=1) >= r for c, r in zip(centres, radii, strict=True)
    ]
    return cp.Problem(cp.Minimize(length), constraints)


def collision_avoidance(rng, agents, steps):
    angles = 2 * np.pi * (np.arange(agents) + rng.uniform(0, 0.3, agents)) / agents
    starts = agents * np.c_[np.cos(angles), np.sin(angles)]
    paths = [cp.Variable((steps, 2)) for _ in starts]
    constraints = [
        cp.norm(a - b, axis=1) >= 1 for a, b in itertools.combinations(paths, 2)
    ]
    for x, start in zip(paths, starts, strict=True):
        constraints += [
            x[:2] == np.array([start] * 2),
            x[-2:] == -np.array([start] * 2),
        ]
    fuel = sum(cp.sum(cp.abs(cp.diff(x, 2))) for x in paths)
    return cp.Problem(cp.Minimize(fuel), constraints)


def _moduli(A, x):
    """|Ax| for a complex matrix A, where x holds the real and the imaginary parts."""
    return cp.norm(
        cp.vstack([np.c_[A.real, -A.imag] @ x, np.c_[A.imag, A.real] @ x]), axis=0
    )


def phase_retrieval(rng, n, m):
    A = rng.normal(size=(m, n)) + 1j * rng.normal(size=(m, n))
    y, x = (
        np.abs(A @ (rng.normal(size=n) + 1j * rng.normal(size=n))),
        cp.Variable(2 * n),
    )
    return cp.Problem(cp.Minimize(0), [_moduli(A, x) == y])


def filter_design(rng, taps, frequencies):
    h, ceiling = cp.Variable(taps), cp.Variable()
    edge = rng.uniform(0.3, 0.35)

    def gain(low, high):
        angles = np.pi * np.outer(np.linspace(low, high, frequencies), range(taps))
        return cp.norm(cp.vstack([np.cos(angles) @ h, np.sin(angles) @ h]), axis=0)

    bands = [
        gain(0, edge) >= 0.9,
        gain(0, 1) <= 1.1,
        gain(edge + 2 / taps, 1) <= ceiling,
    ]
    return cp.Problem(cp.Minimize(ceiling), bands)


def sparse_singular_vector(rng, n):
    A, x = rng.normal(size=(n, n)), cp.Variable(n)
    return cp.Problem(
        cp.Minimize(cp.norm(A @ x)), [cp.norm(x) == 1, cp.norm1(x) <= n**0.5 / 2]
    )


def covariance_estimation(rng, n):
    root = rng.normal(size=(n, n)) * (rng.random((n, n)) < 2 / n) + 2 * np.eye(n)
    truth, samples = root @ root.T, root @ rng.normal(size=(n, 4 * n))
    S, t = cp.Variable((n, n), PSD=True), cp.Variable()
    factor = np.linalg.cholesky(samples @ samples.T / (4 * n))
    signs = [S[truth > 0] >= 0, S[truth < 0] <= 0, S[truth == 0] == 0]
    # dccp needs one curvature in the objective, hence t.
    fit = [cp.matrix_frac(factor, S) <= t]
    return cp.Problem(cp.Minimize(cp.log_det(S) + t), signs + fit)


SMALL = [
    (circle_packing, 10),
    (boolean_least_squares, 30),
    (path_planning, 30, 4),
    (collision_avoidance, 3, 20),
    (phase_retrieval, 8, 40),
    (filter_design, 10, 30),
    (sparse_singular_vector, 20),
    (covariance_estimation, 5),
]
LARGE = [
    (circle_packing, 46),
    (boolean_least_squares, 1024),
    (path_planning, 100, 11),
    (collision_avoidance, 8, 40),
    (phase_retrieval, 8, 1024),
    (filter_design, 10, 1024),
    (sparse_singular_vector, 100),
    (covariance_estimation, 12),
]


class OutOfTime(BaseException):
    """Not an Exception, which the peer might catch."""


@contextmanager
def limited(seconds):
    def stop(*_):
        raise OutOfTime

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        with suppress(OutOfTime):
            yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def ours(build):
    return dc.Model.from_problem(build()).solve()


def five_starts(build, seconds=PEER_SECONDS):
    """For each start that ended in time: its objective, or infinity if it failed."""
    from dccp import dccp

    values = []
    with limited(seconds):
        problem = build()
        for seed in range(5):
            for variable in problem.variables():
                variable.value = None
            try:
                dccp(problem, seed=seed, solver=cp.CLARABEL)
                worst = max(np.max(c.violation()) for c in problem.constraints)
                values.append(problem.objective.value if worst <= SLACK else np.inf)
            except Exception:
                values.append(np.inf)
    return values


def row(kind, sizes, options):
    def build():
        return kind(np.random.default_rng(options.seed), *sizes)

    seconds, result = timed(ours, build, repeats=1)
    found = {
        "Problem": f"{kind.__name__.replace('_', ' ')}, {' x '.join(map(str, sizes))}",
        "Nonconvex rows": sum(c.size for c in build().constraints if not c.is_dcp()),
        "dcmodel": duration(seconds),
        "Objective": f"{result.objective:.6g}",
        "Verdict": result.certificate.verdict,
    }
    if not options.peers:
        return found
    limit = max(PEER_SECONDS, PEER_FACTOR * seconds)
    theirs, values = timed(five_starts, build, limit, repeats=1)
    best, over = min(values, default=np.inf), "" if len(values) == 5 else "over "
    return found | {
        "dccp": f"{over}{duration(theirs)}",
        "Its best": f"{best:.6g}, of {len(values)}" if best < np.inf else "none",
        "Speed-up": over + ratio(theirs / seconds),
        "Target": target(
            "2x",
            certified=result.certificate.verdict == "stationary",
            objective=result.objective <= best + 1e-4 * max(abs(best), 1e-2),
            speed=theirs >= 2 * seconds,
        ),
    }


def run(options):
    warnings.simplefilter("ignore")
    for title, cases in (("Small DC programs", SMALL), ("Large DC programs", LARGE)):
        chosen = (c for c in cases if options.only in f"{title} {c[0].__name__}")
        print_table(title, (row(kind, sizes, options) for kind, *sizes in chosen))
