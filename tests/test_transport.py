"""Pickles, other processes and clusters give the answers of a serial run."""

import pickle
import subprocess
import sys

import cvxpy as cp
import joblib
import numpy as np
import pytest
from cvxpy.lin_ops.lin_utils import ID_COUNTER
from distributed import Client, LocalCluster

import dcmodel as dc
from dcmodel.estimators import DCClassifierCV, DCRegressor, DCRegressorCV

rng = np.random.default_rng(0)
X = rng.standard_normal((30, 8)) + rng.standard_normal((30, 1))
y = X[:, :3] @ [2, -1, 0.5] + rng.standard_normal(30)

IN_A_NEW_PROCESS = """
import pickle, sys
model, w, result, path, estimator, X = pickle.load(sys.stdin.buffer)
answers = model.solve()[w], result[w], path[w], estimator.predict(X)
pickle.dump(answers, sys.stdout.buffer)
"""


def declare():
    w, lam = cp.Variable(8), cp.Parameter(nonneg=True, value=0.2)
    return dc.Model(dc.squared_loss(X @ w, y), dc.mcp(w, lam), [w <= 1.5]), w, lam


def copied(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("solver", [None, "conic", "CLARABEL"])
def test_a_model_pickles_before_and_after_solving(solver):
    model, w, _ = declare()
    before = copied(model)
    result = model.solve(solver=solver)
    for twin in (before, copied(model)):
        assert np.array_equal(twin.solve(solver=solver)[w], result[w])
        assert twin.certify(copied(result)).verdict == "stationary"


def test_everything_survives_in_a_new_process():
    model, w, lam = declare()
    path, result = model.path(lam, [0.5, 0.2]), model.solve()
    estimator = DCRegressorCV(lams=3, cv=2).fit(X, y)
    sent = pickle.dumps((model, w, result, path, estimator, X))
    command = [sys.executable, "-c", IN_A_NEW_PROCESS]
    child = subprocess.run(command, input=sent, stdout=subprocess.PIPE, check=True)
    expected = result[w], result[w], path[w], estimator.predict(X)
    for answer, known in zip(pickle.loads(child.stdout), expected, strict=True):
        assert answer == pytest.approx(known, abs=1e-12)


def test_new_cvxpy_objects_do_not_take_the_ids_of_unpickled_ones():
    def least(model):
        return model.subproblem(next(iter(model.active_pieces(np.zeros(8))))).solve()

    ID_COUNTER.count += 100
    model, w, _ = declare()
    expected, sent, count = least(model), pickle.dumps(model), ID_COUNTER.count
    try:
        # A new process counts from 1, so any of its next objects may reach w's id.
        for ID_COUNTER.count in range(w.id - 60, w.id):
            assert least(pickle.loads(sent)) == pytest.approx(expected)
            assert cp.Variable().id > w.id
    finally:
        ID_COUNTER.count = max(count, ID_COUNTER.count)


def answers(n_jobs):
    """Restarts and folds, with a constraint that only cloudpickle can send."""
    model, w, _ = declare()
    result = model.solve(np.zeros(8), restarts=3, n_jobs=n_jobs)
    common = {"constraints": lambda w: [w <= 1.5], "n_jobs": n_jobs}
    single = DCRegressor("k_sparsity", k=2, restarts=2, **common).fit(X, y)
    cv = DCClassifierCV(lams=3, cv=2, ridge=0.1, **common).fit(X, y > 0)
    return result[w], result.objectives_met, single.coef_, cv.cv_scores_, cv.coef_path_


@pytest.fixture(scope="module")
def serial():
    return answers(n_jobs=1)


def test_processes_give_the_serial_answer(serial):
    np.testing.assert_equal(answers(n_jobs=2), serial)


def test_a_dask_cluster_gives_the_serial_answer(serial):
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # Any free port.
        ) as cluster,
        Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        np.testing.assert_equal(answers(n_jobs=2), serial)
        executed = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(executed.values()) > 0
