"""An l1 penalty jumps from many nonzeros to none; an l1 constraint goes down to one.

This is the finding of Gaynanova, Booth and Wells, here on simulated wide data.
"""

import matplotlib.pyplot as plt
import numpy as np

import dcmodel as dc

rng = np.random.default_rng(0)
X = np.outer(rng.standard_normal(60), rng.random(300)) + rng.standard_normal((60, 300))
F = (X - X.mean(axis=0)) / X.std(axis=0) / np.sqrt(len(X))  # the correlation is FᵀF

lams = np.linspace(0, dc.eigen.lam_max(factor=F), 40)
penalised = dc.sparse_eigen_path(factor=F, lam=lams)
taus = np.linspace(*dc.eigen.tau_range(factor=F), 30)
bounded = dc.sparse_eigen_path(factor=F, tau=taus)
print("fewest nonzeros with lam:", penalised.nonzeros[penalised.nonzeros > 0].min())
print("fewest nonzeros with tau:", bounded.nonzeros.min())

figure, (left, right) = plt.subplots(
    1, 2, figsize=(9, 3.8), sharey=True, layout="constrained"
)
left.plot(lams, penalised.nonzeros, ".-", label="solution")
bound = dc.eigen.min_nonzeros(factor=F, lam=lams)
left.fill_between(lams, 1, bound, color="0.85", label="no nonzero optimum here")
left.set(xlabel="λ", ylabel="nonzeros", title="Penalty λ‖v‖₁")
left.legend(loc="center left")
right.plot(taus, bounded.nonzeros, ".-")
right.set(xlabel="τ", title="Constraint ‖v‖₁ ≤ τ")
plt.show()
