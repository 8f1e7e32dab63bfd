"""Fit the maximum of three lines, by minimising Σᵢ |maxₖ(aₖxᵢ + bₖ) - yᵢ|.

The absolute value of a convex function is not convex, so it goes in as the penalty, and
the model derives g and h. Both are nonsmooth, with one maximum inside another.
"""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import dcmodel as dc

x = np.linspace(-3, 3, 40)
X = np.c_[x, np.ones(40)]
truth = (X @ [[-2, 0.2, 3], [-2, 0, -4]]).max(axis=1)
y = truth + 0.2 * np.random.default_rng(0).standard_normal(40)

lines = cp.Variable((2, 3), name="lines")
fit = cp.max(X @ lines, axis=1)
model = dc.Model(loss=0, penalty=cp.norm1(fit - y))
result = model.solve(start=[[-1, 0, 1], [0, 1, 0]])
print(result[lines].round(2), result, sep="\n")

_, ax = plt.subplots(layout="constrained")
ax.plot(x, y, ".", color="0.4")
ax.plot(x, fit.value, color="black", label="the maximum")
ax.set_ylim(ax.get_ylim())
ax.plot(x, X @ result[lines], ":")
ax.legend()
plt.show()
