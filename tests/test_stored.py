"""What users pickled with a release opens whole. Never rewrite these files."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

# scikit-learn warns of any estimator that another version of it pickled.
pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning"
)


def stored(name):
    file = Path(__file__).parent / "stored" / "format1" / f"{name}.pickle"
    return pickle.loads(file.read_bytes())


def shows_all_of(text, value):
    """Are the title and each figure of the old summary still shown?"""
    figures = [word for word in text.split() if word[0].isdigit()]
    return repr(value).startswith(text.split("\n")[0].split(" over ")[0]) and all(
        figure in repr(value) for figure in figures
    )


@pytest.mark.parametrize("name", ["model", "constrained_model", "every_penalty"])
def test_a_model_solves_as_it_did(name):
    old = stored(name)
    result = old["model"].solve()
    assert result.objective == pytest.approx(old["objective"], rel=1e-9)
    assert result[old["w"]] == pytest.approx(old["coef"], abs=1e-7)
    assert old["model"].guarantees(result).certificate.verdict == "stationary"


def test_a_model_keeps_its_parts_and_its_parameters():
    old, budgeted = stored("model"), stored("constrained_model")["model"]
    path = old["model"].path(old["lam"], [1.0, 0.5, 0.2])
    assert path[old["w"]] == pytest.approx(stored("path")["coef"], abs=1e-7)
    assert old["model"].gamma.name() == "gamma"
    assert (budgeted.beta, len(budgeted.constraints)) == (0, 1)
    assert str(budgeted.penalty).startswith("k_sparsity")


@pytest.mark.parametrize("name", ["result", "constrained_model"])
def test_a_result_keeps_its_point_and_its_evidence(name):
    old = stored(name)
    assert np.array_equal(old["result"][old["w"]], old["coef"])
    assert shows_all_of(old["text"], old["result"])
    assert "stationary" in old["result"]._repr_html_()


def test_a_result_keeps_its_history_and_serves_as_a_start():
    old = stored("result")
    assert [repr(step) for step in old["result"].history] == old["steps"]
    again = stored("model")["model"].solve(start=old["result"])
    assert again.objective == pytest.approx(old["result"].objective)


def test_a_certificate_keeps_its_better_point_and_guarantees_their_findings():
    old = stored("certificate")
    assert np.array_equal(old["certificate"].better_point[old["w"]], old["better"])
    assert shows_all_of(old["text"], old["certificate"])
    assert shows_all_of(old["guarantees_text"], old["guarantees"])


def test_a_path_keeps_every_point():
    old = stored("path")
    assert np.array_equal(old["path"][old["w"]], old["coef"])
    assert np.array_equal(old["path"].objectives, old["objectives"])
    assert shows_all_of(old["text"], old["path"])


def test_an_eigenvector_keeps_its_model():
    old = stored("eigen")
    result = old["result"]
    assert np.array_equal(result.vector, old["vector"])
    assert shows_all_of(old["text"], result)
    assert shows_all_of(old["path_text"], old["path"])
    assert result.model.certify(result.vector).verdict == "stationary"


@pytest.mark.parametrize(
    "name", ["regressor", "regressor_cv", "classifier", "classifier_cv"]
)
def test_an_estimator_predicts_and_refits_as_it_did(name):
    old = stored(name)
    estimator, X = old["estimator"], old["X"]
    if name.endswith("cv"):
        X = pd.DataFrame(X, columns=estimator.feature_names_in_)
    assert estimator.predict(X).tolist() == pytest.approx(old["predictions"].tolist())
    assert all(hasattr(estimator, attribute) for attribute in old["fitted"])
    assert estimator.get_params().items() >= old["params"].items()
    assert repr(estimator).startswith(type(estimator).__name__)
    assert np.array_equal(estimator.summary().coef, old["coef"][old["coef"] != 0])
    refitted = clone(estimator).fit(X, old["y"])
    assert refitted.coef_ == pytest.approx(old["coef"], abs=1e-6)
