"""Seeded regression problems and public data, described without any solver."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy import sparse

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT.parent / "shared" / "data"

SHAPE = {"mcp": 3.0, "scad": 3.7}


@dataclass(frozen=True)
class Polyhedron:
    """The set lower <= w <= upper, sum(w) = total, A w <= b. Every part is optional."""

    lower: float = -np.inf
    upper: float = np.inf
    total: float | None = None
    A: np.ndarray | None = None
    b: np.ndarray | None = None

    def constraints(self, w):
        """Describe the set to cvxpy."""
        found = []
        if np.isfinite(self.lower):
            found.append(w >= self.lower)
        if np.isfinite(self.upper):
            found.append(w <= self.upper)
        if self.total is not None:
            found.append(w.sum() == self.total)
        if self.A is not None:
            found.append(self.A @ w <= self.b)
        return found


SIMPLEX = Polyhedron(lower=0.0, total=1.0)

REGIONS = {
    "free": lambda m, rng: Polyhedron(),
    "nonneg": lambda m, rng: Polyhedron(lower=0.0),
    "box": lambda m, rng: Polyhedron(lower=-1.0, upper=1.0),
    "sum": lambda m, rng: Polyhedron(total=1.0),
    "simplex": lambda m, rng: SIMPLEX,
    "inequalities": lambda m, rng: Polyhedron(
        A=rng.standard_normal((10, m)), b=np.ones(10)
    ),
}


@dataclass(frozen=True)
class Problem:
    """Minimise mean loss(X w, y) + penalty(w; lam, a) on a region, with no intercept.

    ``lams`` holds one value for a single fit, or a decreasing grid for a path.
    Class labels are -1 and 1.
    """

    X: np.ndarray | sparse.csc_array
    y: np.ndarray
    loss: str
    penalty: str
    lams: np.ndarray
    a: float | None
    region: Polyhedron = field(default_factory=Polyhedron)


@dataclass(frozen=True)
class Case:
    """The recipe for a `Problem`; it prints as the label of its row.

    The last lam is ``depth`` times the smallest lam at which zero is stationary.
    X is sparse if ``entries`` is given, and otherwise has AR(1) correlation ``rho``.
    """

    loss: str
    penalty: str
    n: int
    m: int
    region: str = "free"
    rho: float = 0.5
    entries: int | None = None
    depth: float = 0.1
    values: int = 1

    def __str__(self):
        design = f"sparse {self.entries:.0e}" if self.entries else f"rho {self.rho:g}"
        parts = [f"{self.loss} {self.penalty}", f"{self.n}x{self.m}", design]
        if self.region != "free":
            parts.append(self.region)
        return ", ".join([*parts, "path"] if self.values > 1 else parts)

    def build(self, seed):
        rng = np.random.default_rng(seed)
        if self.entries:
            X = sparse_design(self.n, self.m, self.entries, rng)
        else:
            X = dense_design(self.n, self.m, self.rho, rng)
        nonzeros = min(20, max(3, min(self.n // 20, self.m // 4)))
        truth = sparse_vector(self.m, nonzeros, self.depth, rng)
        noise = 1.0
        if self.region == "simplex":
            noise = 1 / np.abs(truth).sum()
            truth = noise * np.abs(truth)
        y = response(self.loss, X @ truth, noise, rng)
        depths = np.geomspace(self.depth, 1, self.values)[::-1]
        lams = largest_lam(self.loss, X, y) * depths
        region = REGIONS[self.region](self.m, rng)
        a = SHAPE.get(self.penalty)
        return Problem(X, y, self.loss, self.penalty, lams, a, region)


def dense_design(n, m, rho, rng):
    """Draw centred AR(1) columns of mean square 1, with no second copy in memory."""
    X = rng.standard_normal((n, m))
    for j in range(1, m):
        X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    return standardise(X)


def standardise(X):
    """Centre the columns and give them mean square 1, in place."""
    X -= X.mean(axis=0)
    X /= np.sqrt(np.einsum("ij,ij->j", X, X) / len(X))
    return X


def sparse_design(n, m, entries, rng):
    """Draw columns of mean square 1 that have equally many nonzeros."""
    count = entries // m
    band = n // count  # One nonzero in each band of rows, so that none collide.
    rows = rng.integers(band, size=(m, count), dtype=np.int32)
    rows += band * np.arange(count, dtype=np.int32)
    values = rng.standard_normal((m, count))
    values /= np.sqrt(np.einsum("ij,ij->i", values, values) / n)[:, None]
    starts = count * np.arange(m + 1, dtype=np.int32)
    return sparse.csc_array((values.ravel(), rows.ravel(), starts), shape=(n, m))


def sparse_vector(m, nonzeros, depth, rng):
    """Draw coefficients whose sizes span the path, so that its fit keeps changing.

    pycasso abandons a path where the fit levels off, and has no option to go on.
    """
    w = np.zeros(m)
    support = rng.choice(m, nonzeros, replace=False)
    w[support] = rng.choice([-1, 1], nonzeros) * 2 * np.geomspace(1, depth, nonzeros)
    return w


def response(loss, signal, noise, rng):
    """Draw a response that suits the loss."""
    if loss in ("logistic", "hinge"):
        # Noisy labels: on separable classes a bounded penalty has no minimiser.
        return np.sign(2 * signal / signal.std() + rng.logistic(size=signal.size))
    if loss == "poisson":
        return rng.poisson(np.exp(signal / signal.std())).astype(float)
    y = signal + noise * rng.standard_normal(signal.size)
    return y - y.mean()


def largest_lam(loss, X, y):
    """Return the smallest lam at which zero is stationary without constraints."""
    slope_at_zero = {
        "squared": y,
        "huber": np.clip(y, -1, 1),
        "logistic": y / 2,
        "poisson": y - 1,
        "quantile": np.sign(y) / 2,
        "hinge": y,
    }[loss]
    return np.abs(X.T @ slope_at_zero).max() / len(y)


def regression_data(name):
    """Load a public data set, with standardised columns and a centred response."""
    table = _read(name)
    return standardise(table[:, :-1].copy()), table[:, -1] - table[:, -1].mean()


def tracking_data(name):
    """Load the first 145 weekly returns of the assets and of their index."""
    table = _read(name)[:145]
    return table[:, 1:].copy(), table[:, 0].copy()


def _read(name):
    return np.loadtxt(DATA / f"{name}.csv", delimiter=",", skiprows=1)
