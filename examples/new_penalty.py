"""A penalty of your own, in two ways: typed in cvxpy, or as two NumPy functions."""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import dcmodel as dc
from dcmodel import plot

rng = np.random.default_rng(0)
X = rng.standard_normal((60, 30))
y = X[:, :3] @ [3, -2, 1] + 0.3 * rng.standard_normal(60)


def exponential(x):
    return cp.sum(1 - cp.exp(-4 * cp.abs(x)))


def arctangent(x):
    return dc.folded_concave(
        x, lambda t: np.arctan(4 * t), lambda t: 4 / (1 + 16 * t**2)
    )


w, fits = cp.Variable(30), []
_, axes = plt.subplots(1, 2, figsize=(8, 3.2), layout="constrained")
for penalty, ax in zip((exponential, arctangent), axes, strict=True):
    result = dc.Model(dc.squared_loss(X @ w, y), penalty(w), gamma=0.05).solve()
    fits.append(result)
    print(penalty.__name__, np.flatnonzero(result[w]), result.certificate.verdict)
    plot.penalty(penalty(cp.Variable(name="t")), (-2, 2), ax=ax)
    ax.set_title(penalty.__name__)
plt.show()
