"""Track an index of 40 simulated assets, long only, holding at most K of them."""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import dcmodel as dc
from dcmodel import plot

rng = np.random.default_rng(0)
factors = 0.01 * rng.standard_normal((250, 3))
returns = factors @ rng.normal([[1], [0], [0]], 0.4, (3, 40))
returns += 0.01 * rng.standard_normal((250, 40))
index = returns @ rng.dirichlet(np.ones(40))

w, K = cp.Variable(40, nonneg=True, name="w"), cp.Parameter(name="K")
model = dc.ConstrainedModel(
    loss=cp.sum_squares(returns @ w - index) / 250,
    penalty=dc.k_sparsity(w, K),
    beta=0,
    constraints=[cp.sum(w) == 1],
)
path = model.path(K, range(1, 7))

for k, result in zip(path.values, path, strict=True):
    error, held = np.sqrt(result.objective), np.flatnonzero(result[w])
    print(f"K = {k:.0f}: error {error:.2%} a day, {result.certificate.verdict}, {held}")
plot.path(path, w).set(ylabel="weight", title="holdings, by asset number")
plt.show()
