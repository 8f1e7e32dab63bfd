"""Sparse regression with known signs, on scikit-learn's diabetes data."""

import cvxpy as cp
from sklearn.datasets import load_diabetes

import dcmodel as dc

data = load_diabetes()
X, y, names = data.data / data.data.std(axis=0), data.target, data.feature_names

w, b = cp.Variable(10, name="w"), cp.Variable(name="b")
model = dc.Model(
    loss=dc.squared_loss(X @ w + b, y),
    penalty=dc.scad(w, lam=2.0),
    # bmi, bp and cholesterol (s1, s2) may only raise the response; HDL (s3), lower it.
    constraints=[w[[2, 3, 4, 5]] >= 0, w[6] <= 0],
)
result = model.solve()

for name, coefficient in zip(names, result[w], strict=True):
    print(f"{name:>4} {coefficient:8.4g}")
print(result.certificate)
