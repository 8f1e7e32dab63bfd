"""Slow, obvious answers in NumPy and SciPy, which share no code with dcmodel.

The stationarity oracles compare numbers exactly to find ties, so they are meant
for small problems with integer or dyadic data.
"""

from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import linprog

TOLERANCE = 1e-7


# The seven penalties, from their definitions.


def scad(w, lam, a=3.7):
    t = np.abs(w)
    middle = (2 * a * lam * t - t**2 - lam**2) / (2 * (a - 1))
    flat = (a + 1) * lam**2 / 2
    return np.sum(np.where(t <= lam, lam * t, np.where(t <= a * lam, middle, flat)))


def mcp(w, lam, a=3.0):
    t = np.abs(w)
    return np.sum(np.where(t <= a * lam, lam * t - t**2 / (2 * a), a * lam**2 / 2))


def capped_l1(w, a):
    return np.sum(np.minimum(np.abs(w) / a, 1))


def transformed_l1(w, a):
    return np.sum((a + 1) * np.abs(w) / (a + np.abs(w)))


def log_penalty(w, lam, eps):
    return np.sum(lam * np.log(1 + np.abs(w) / eps))


def l1_minus_l2(w):
    return np.sum(np.abs(w)) - np.sqrt(np.sum(np.square(w)))


def k_sparsity(w, k):
    return np.sum(np.sort(np.abs(w), axis=None)[::-1][k:])


# Gradients of the active pieces of h, where P = ‖w‖₁ − h.


def k_sparsity_slopes(w, k):
    """h is the largest signed sum of k entries."""
    largest = np.abs(w).sum() - k_sparsity(w, k)
    for top in map(list, combinations(range(len(w)), k)):
        if np.abs(w[top]).sum() == largest:
            for signs in product(*([np.sign(x)] if x else [-1, 1] for x in w[top])):
                slope = np.zeros(len(w))
                slope[top] = signs
                yield slope


def capped_l1_slopes(w):
    """For a = 1, h = Σ max(0, w_i − 1, −w_i − 1)."""
    choices = [
        [s for s in (-1, 0, 1) if s * x - abs(s) == max(abs(x) - 1, 0)] for x in w
    ]
    return (np.array(slope, dtype=float) for slope in product(*choices))


# Directional derivatives and tangent cones.


@dataclass(frozen=True)
class Derivative:
    """The function d ↦ linear·d + ‖kinks @ d‖₁."""

    linear: np.ndarray
    kinks: np.ndarray

    def __call__(self, d):
        return self.linear @ d + np.abs(self.kinks @ d).sum()

    def __add__(self, other):
        return Derivative(
            self.linear + other.linear, np.vstack([self.kinks, other.kinks])
        )

    def __rmul__(self, weight):
        return Derivative(weight * self.linear, weight * self.kinks)


def linear(c):
    """The derivative of c·w."""
    return Derivative(np.asarray(c, dtype=float), np.zeros((0, len(c))))


def least_squares(X, y, w):
    """The derivative of ½‖Xw − y‖² at w."""
    return linear(X.T @ (X @ w - y))


def absolute_deviation(X, y, w):
    """The derivative of ‖Xw − y‖₁ at w."""
    residual = X @ w - y
    return Derivative(X.T @ np.sign(residual), X[residual == 0])


def l1_norm(w):
    """The derivative of ‖w‖₁ at w."""
    return absolute_deviation(np.eye(len(w)), 0, w)


def tangent_cone(w, A=None, b=None, E=None):
    """Rows T with {d : Td ≤ 0} tangent at w to {Aw ≤ b, Ew = constant}."""
    rows = [np.zeros((0, len(w)))]
    if A is not None:
        rows.append(A[A @ w >= b])
    if E is not None:
        rows += [E, -E]
    return np.vstack(rows)


def steepest(derivative, cone, subject_to=None):
    """Minimise derivative(d) over cone @ d ≤ 0, ‖d‖∞ ≤ 1 and subject_to(d) ≤ 0."""
    m = len(derivative.linear)
    side = subject_to or linear(np.zeros(m))
    kinks = np.vstack([derivative.kinks, side.kinks])
    own, other = len(derivative.kinks), len(side.kinks)
    epigraph = -np.eye(own + other)
    rows = np.vstack(
        [
            np.hstack([kinks, epigraph]),
            np.hstack([-kinks, epigraph]),
            np.hstack([cone, np.zeros((len(cone), own + other))]),
            np.r_[side.linear, np.zeros(own), np.ones(other)],
        ]
    )
    solution = linprog(
        np.r_[derivative.linear, np.ones(own), np.zeros(other)],
        A_ub=rows,
        b_ub=np.zeros(len(rows)),
        bounds=[(-1, 1)] * m + [(0, None)] * (own + other),
    )
    assert solution.success, solution.message
    return solution.fun


def is_d_stationary(loss, w, slopes, gamma, cone):
    """Whether ℓ + γ(‖·‖₁ − h) rises along the whole cone: one LP for each piece."""
    return all(
        steepest(loss + gamma * (l1_norm(w) + linear(-slope)), cone) > -TOLERANCE
        for slope in slopes
    )


def is_b_stationary(loss, w, slopes, cone):
    """Whether ℓ rises along every tangent to {P ≤ P(w)}, for piecewise-affine h."""
    return all(
        steepest(loss, cone, subject_to=l1_norm(w) + linear(-slope)) > -TOLERANCE
        for slope in slopes
    )


def is_l1_minus_l2_stationary_at_zero(loss, gamma, cone):
    """Whether ℓ′(0; d) + γ(‖d‖₁ − ‖d‖₂) ≥ 0 on the cone.

    The axes and the loss's kinks cut the cone into pointed cells, on each of which
    that function is concave. So it is enough to try their extreme rays, and each
    of those lies on m − 1 independent walls.
    """
    m = len(loss.linear)
    walls = np.vstack([np.eye(m), cone, loss.kinks])
    for chosen in combinations(walls, m - 1):
        line = null_space(np.array(chosen))
        if line.shape[1] == 1:
            for d in (line[:, 0], -line[:, 0]):
                feasible = np.all(cone @ d <= 1e-10)
                if feasible and loss(d) + gamma * l1_minus_l2(d) < -TOLERANCE:
                    return False
    return True


# Global optima of ‖Xw − y‖²/2n, with or without a penalty.


def best_subset(X, y, k):
    """The least loss over all supports of size k, and the vector that attains it."""
    n, m = X.shape
    supports = np.array(list(combinations(range(m), k)))
    grams = (X.T @ X)[supports[:, :, None], supports[:, None, :]]
    moments = (X.T @ y)[supports]
    fits = np.linalg.solve(grams, moments[..., None])[..., 0]
    best = np.argmax(np.sum(fits * moments, axis=1))
    w = np.zeros(m)
    w[supports[best]] = fits[best]
    return np.sum((X @ w - y) ** 2) / (2 * n), w


def global_minimum(X, y, penalty, **parameters):
    """The least penalised loss for `mcp`, `scad` or `capped_l1`, and its minimiser.

    Each entry of a minimiser is zero or lies where p′(t) = slope − curvature·t, for
    one of a few such pairs. Solve the linear system of every assignment and keep
    the best. A wrong assignment does no harm, as it is scored by the true objective.
    """
    lam, a = parameters.get("lam"), parameters["a"]
    if penalty is mcp:
        sloped = [(lam, 1 / a)]
    elif penalty is scad:
        sloped = [(lam, 0), (a * lam / (a - 1), 1 / (a - 1))]
    else:
        sloped = [(1 / a, 0)]
    # The columns say whether the entry is free, its signed slope and its curvature.
    states = [(0, 0, 0), (1, 0, 0)]
    states += [(1, s * slope, bend) for slope, bend in sloped for s in (-1, 1)]
    n, m = X.shape
    free, slope, bend = np.array(list(product(states, repeat=m))).transpose(2, 0, 1)
    systems = X.T @ X / n * free[:, :, None] * free[:, None, :]
    systems += np.eye(m) * (1 - free - bend)[:, None, :]
    sides = free * (X.T @ y / n - slope)
    try:
        points = np.linalg.solve(systems, sides[..., None])[..., 0]
    except np.linalg.LinAlgError:  # twin columns
        points = np.matvec(np.linalg.pinv(systems), sides)
    values = np.sum((points @ X.T - y) ** 2, axis=1) / (2 * n)
    values += [penalty(w, **parameters) for w in points]
    return values.min(), points[values.argmin()]


def correlated_regression(seed, n, m, k, rho=0.8, noise=1.0):
    """Standardised AR(1) columns, and a response that depends on k of them."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, m))
    for j in range(1, m):
        X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    truth = np.zeros(m)
    sizes = rng.choice([-1, 1], k) * rng.uniform(0.5, 1.5, k)
    truth[rng.choice(m, k, replace=False)] = sizes
    return X, X @ truth + noise * rng.normal(size=n)
