"""A critical point is not enough: plain DCA stops where descent is still possible.

Z(t) = (t - 1.5)²/2 + min(|t|, 1)/2. At t = 1 two pieces of h are active. The point
solves the subproblem of one of them, which is all that DCA asks, but not of the other.
"""

import warnings

import cvxpy as cp
import matplotlib.pyplot as plt

import dcmodel as dc
from dcmodel import plot

t = cp.Variable(name="t")
model = dc.Model(cp.square(t - 1.5) / 2, dc.capped_l1(t, a=1), gamma=0.5)

with warnings.catch_warnings(action="ignore", category=dc.ConvergenceWarning):
    plain = model.solve(start=0, method="dca")
result = model.solve(start=0, callback=print)
print(f"DCA: t = {plain[t]:.3g}, {plain.certificate.verdict}")
print(f"All pieces: t = {result[t]:.3g}, {result.certificate.verdict}")

_, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
plot.objective(model, (-0.1, 2.4), at=plain, ax=left)
left.set_title("where DCA stops, and each piece's majorant", fontsize="medium")
plot.certificate(model, plain, ax=right)
plt.show()
