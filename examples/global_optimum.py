"""When the answer is provably global.

With enough samples, the loss curves up by more than the penalty curves down, and a
theorem applies. With fewer samples than features, only a local minimiser is proved.
"""

import cvxpy as cp
import numpy as np

import dcmodel as dc

rng = np.random.default_rng(0)
w, reports = cp.Variable(20), {}
for samples in (200, 15):
    X = rng.standard_normal((samples, 20))
    y = X[:, :3] @ [2, -1.5, 1] + 0.5 * rng.standard_normal(samples)
    model = dc.Model(dc.squared_loss(X @ w, y), dc.mcp(w, lam=0.25))
    reports[samples] = model.guarantees(model.solve())
    print(f"{samples} samples, 20 features", reports[samples], sep="\n", end="\n\n")
