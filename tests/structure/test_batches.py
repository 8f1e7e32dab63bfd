"""Constraints written in a loop, read as one."""

import cvxpy as cp
import numpy as np
import pytest

import dcmodel as dc
from dcmodel.structure.batches import batched

rng = np.random.default_rng(0)
N = 25
X = cp.Variable((N, 3), value=rng.uniform(1, 2, (N, 3)))
own = [cp.Variable(3, value=row) for row in rng.normal(size=(N, 3))]
t = cp.Variable(nonneg=True, value=0.7)
p = cp.Parameter(N, value=rng.normal(size=N))
r, A = rng.uniform(1, 2, N), rng.uniform(1, 2, (N, 3, 3)) * [1, -1, 1]

FORMS = {
    "distance": lambda i: cp.norm(X[i] - X[i - 1]) >= r[i] * t,
    "own variables": lambda i: cp.sum_squares(own[i] - own[0]) <= p[i],
    "product": lambda i: X[i, 0] * X[i - 1, 2] + t == r[i],
    "dynamics": lambda i: X[i] == A[i] @ X[i - 1] + own[i] / r[i],
    "inner": lambda i: X[i] @ own[i] <= A[i, 0] @ X[i],
    "powers": lambda i: X[i, :2] ** 2 + cp.sqrt(X[i, [2, 0]]) >= cp.abs(t - 1),
    "stacked": lambda i: cp.norm1(cp.hstack([X[i], t, 2])[1:]) <= cp.min(own[i]),
    "matrix": lambda i: cp.maximum(cp.outer(X[i], own[i]).T, t, A[i]) <= X[i],
    "bound": lambda i: X[i, 1] <= np.inf,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_the_rows_are_the_members(form):
    members = [form(i) for i in range(N)]
    (batch,) = batched(members)
    assert type(batch.constraint) is type(members[0])
    assert batch.constraint.is_dcp() == members[0].is_dcp()
    rows = np.array([np.ravel(member.expr.value) for member in members])
    assert batch.constraint.expr.value == pytest.approx(rows)


@pytest.mark.parametrize(
    "form",
    [
        lambda i: (-1) ** i * cp.square(X[i, 0]) <= 1,
        lambda i: X[i, 0] ** (2 + i % 2) <= 1,
        lambda i: cp.huber(X[i, 0], r[i]) <= 1,
        lambda i: (2 * X[i])[i % 2] <= 1,
        lambda i: cp.pnorm(X[i], 3) <= 1,
        lambda i: cp.quad_over_lin(X[i], t) <= 1,
        lambda i: (X[i] <= 1) if i % 2 else (X[i] == 1),
    ],
)
def test_other_forms_stay_apart(form):
    assert len(batched([form(i) for i in range(N)])) == N


def test_each_member_gets_its_multiplier():
    x = cp.Variable(N)
    members = [x[i] ** 2 == 1 for i in range(N)]
    dc.Model(cp.sum_squares(x - r), 0, members).solve(start=r)
    assert [member.dual_value for member in members] == pytest.approx(r - 1)


def test_the_member_that_cannot_hold_is_named():
    x = cp.Variable(N, bounds=[-2, 2], name="x")
    members = [x[i] ** 2 >= (9 if i == 7 else 1) for i in range(N)]
    with pytest.raises(dc.InfeasibleError, match=r"violates\n.*x\[7\].* by 5$"):
        dc.Model(cp.sum(x), 0, members).solve()
