"""SCAD paths on the diabetes data, without and with restrictions on the signs.

Total cholesterol (s1) and LDL (s2) are strongly correlated. Left free, they take large
coefficients of opposite signs.
"""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes

import dcmodel as dc
from dcmodel import plot

data = load_diabetes()
X, y = data.data / data.data.std(axis=0), data.target

w, b = cp.Variable(10, name="w"), cp.Variable(name="b")
lam = cp.Parameter(nonneg=True, name="lam")
regions = {"free": [], "signs restricted": [w[[2, 3, 4, 5]] >= 0, w[6] <= 0]}

_, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
paths = {}
for (title, constraints), ax in zip(regions.items(), axes, strict=True):
    model = dc.Model(dc.squared_loss(X @ w + b, y), dc.scad(w, lam), constraints)
    paths[title] = model.path(lam, model.lam_max(lam) * np.geomspace(1, 0.02, 30))
    print(paths[title])
    plot.path(paths[title], w, names=data.feature_names, ax=ax).set_title(title)
plt.show()
