"""Small random DC programs, and an oracle for B-stationarity that only samples them.

The data are small integers, and the kinks and most constraints pass through one point,
the `corner`. So ties, dependent gradients and gradients of zero are common there.
"""

import warnings
from typing import NamedTuple

import cvxpy as cp
import numpy as np

import dcmodel as dc

BOX = 3

# Each is a function of two affine forms that are 0 at the corner, in cvxpy or NumPy.
TERMS = [
    lambda xp, u, v: u,
    lambda xp, u, v: u * v,
    lambda xp, u, v: (u + 1) * (v - 1) + 1,
    lambda xp, u, v: u**2,
    lambda xp, u, v: (u - 1) ** 2 + v**2 - 1,
    lambda xp, u, v: xp.abs(u),
    lambda xp, u, v: xp.maximum(u, v),
    lambda xp, u, v: length(xp, u, v),
    lambda xp, u, v: length(xp, u - 1, v) - 1,
]


def length(xp, u, v):
    return cp.norm(cp.hstack([u, v])) if xp is cp else np.hypot(u, v)


class Program(NamedTuple):
    corner: np.ndarray
    functions: list  # the objective, then the constraints; each is a list of terms
    slack: np.ndarray
    equal: np.ndarray

    def values(self, xp, x):
        """At a cvxpy variable, or at each column of an array."""
        d = x - (self.corner if xp is cp else self.corner[:, None])
        sums = (
            sum(c * f(xp, a @ d, b @ d) for c, f, a, b in t) for t in self.functions
        )
        return [each - s for each, s in zip(sums, [0, *self.slack], strict=True)]

    def violations(self, points):
        c = np.array(self.values(np, points)[1:])
        return np.where(self.equal[:, None], c, np.maximum(c, 0))

    def model(self):
        x = cp.Variable(len(self.corner), bounds=[-BOX, BOX])
        objective, *rows = self.values(cp, x)
        held = [c == 0 if e else c <= 0 for c, e in zip(rows, self.equal, strict=True)]
        return dc.Model(0, objective, held)


def draw(seed):
    rng = np.random.default_rng(seed)
    n, m = rng.integers(2, 5), rng.integers(2, 5)

    def function():
        return [
            (rng.choice([-1, 1, 2]), rng.choice(TERMS), *rng.integers(-1, 2, (2, n)))
            for _ in range(rng.integers(1, 3))
        ]

    functions = [function() + function(), *(function() for _ in range(m))]
    if rng.random() < 0.2:  # one constraint repeats another, or opposes it
        sign = rng.choice([-1, 2])
        functions[-1] = [(sign * c, *rest) for c, *rest in functions[1]]
    equal = (rng.random(m) < 0.3) & (np.arange(m) < n - 1)
    slack = 1.0 * (rng.random(m) < 0.3) * ~equal
    return Program(rng.integers(-2, 3, n).astype(float), functions, slack, equal)


def steepest_feasible_slope(program, x, radius):
    """Over points at about this distance, moved onto the feasible set by Newton."""
    n, step = len(x), 1e-4 * radius
    d = np.random.default_rng(0).normal(size=(n, 200))
    y = np.clip(x[:, None] + radius * d / np.linalg.norm(d, axis=0), -BOX, BOX)
    for _ in range(15):
        excess = program.violations(y)
        moves = step * np.eye(n)[:, :, None]
        rows = [
            np.subtract(*(program.values(np, y + s * e)[1:] for s in (1, -1)))
            for e in moves
        ]
        J = np.transpose(rows) / (2 * step)  # by point, constraint and entry
        J *= ((excess != 0) | program.equal[:, None]).T[:, :, None]
        y = np.clip(y - np.matvec(np.linalg.pinv(J, 1e-7), excess.T).T, -BOX, BOX)
    distance = np.linalg.norm(y - x[:, None], axis=0)
    # A gradient of zero lets a violation of v buy a move of √v.
    feasible = np.abs(program.violations(y)).max(axis=0) <= 1e-6 * radius**2 + 4e-15
    kept = feasible & (radius / 4 < distance) & (distance < 4 * radius)
    rise = program.values(np, y)[0] - program.values(np, x[:, None])[0]
    return (rise[kept] / distance[kept]).min(initial=0.0)


def is_refuted(program, x):
    """Does the objective fall at a steady rate, along feasible points that near x?"""
    return all(steepest_feasible_slope(program, x, r) < -0.03 for r in (1e-3, 1e-4))


def judge(seed, time_limit=None):
    """The verdicts at the corner and of a solve, each with the faults found in it."""
    program = draw(seed)
    model, corner = program.model(), program.corner
    certificates = [(corner, model.certify(corner))]
    with warnings.catch_warnings(action="ignore"):
        try:
            start = np.random.default_rng(seed).uniform(-BOX, BOX, len(corner))
            result = model.solve(start, time_limit=time_limit)
            certificates.append((result.x, result.certificate))
        except dc.InfeasibleError:
            pass
    verdicts, faults = [str(c.verdict) for _, c in certificates], []
    for x, certificate in certificates:
        if certificate.verdict == "stationary" and is_refuted(program, x):
            faults.append("not stationary")
        points = x[:, None]
        if certificate.verdict == "improvable":
            points = np.c_[x, certificate.better_point]
            if not np.diff(program.values(np, points)[0]) < 0:
                faults.append("no better")
        if np.abs(program.violations(points)).max() > 1e-7:
            faults.append("infeasible")
    return (*verdicts, "no point found")[:2], faults
