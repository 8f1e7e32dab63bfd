"""Every example runs offline, and shows what it claims to show."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

import dcmodel as dc

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


def certified(*results):
    return all(result.certificate.verdict == "stationary" for result in results)


def quickstart(result, w, **_):
    assert certified(result)
    assert result[w][2:6].min() == 0 > result[w][6]


def critical_point(plain, result, **_):
    assert plain.certificate.verdict == "improvable"
    assert certified(result)
    assert result.objective < plain.objective


def sign_restricted_path(paths, w, **_):
    assert certified(*paths["free"], *paths["signs restricted"])
    assert paths["free"][w][:, 4].min() < 0 == paths["signs restricted"][w][:, 4].min()


def portfolio(path, w, **_):
    assert certified(*path)
    assert np.count_nonzero(path[w], axis=1).tolist() == path.values.tolist()
    assert (np.diff(path.objectives) < 0).all()


def compressed_sensing(rates, **_):
    l1, l1_minus_l2 = rates.sum(axis=0)
    assert l1 < l1_minus_l2


def fused_mcp(lasso, mcp, w, signal, **_):
    assert np.array_equal(np.abs(np.diff(mcp[w])) > 1e-9, np.diff(signal) != 0)
    assert np.linalg.norm(mcp[w] - signal) < np.linalg.norm(lasso[w] - signal) / 2


def monotone_quantiles(fits, level, **_):
    assert certified(*fits.values())
    for result in fits.values():
        assert np.flatnonzero(np.diff(result[level]) > 1e-9).tolist() == [2, 5, 9]


def new_penalty(fits, w, **_):
    assert [np.flatnonzero(result[w]).tolist() for result in fits] == [[0, 1, 2]] * 2


def two_means(model, result, points, mean, a, b, **_):
    centres = sorted(np.r_[result[a], result[b]].tolist())
    assert np.allclose(centres, points.reshape(2, -1, 2).mean(axis=1), atol=0.1)
    with pytest.warns(dc.ConvergenceWarning):
        plain = model.solve({a: mean, b: mean}, method="dca")
    assert plain.objective > 2 * result.objective


def max_affine(result, truth, y, **_):
    assert certified(result)
    assert result.objective <= np.abs(truth - y).sum()


def global_optimum(reports, **_):
    assert [report.optimality for report in reports.values()] == ["global", "local"]


# Each takes the variables of the script that it is named after.
CLAIMS = {
    claim.__name__: claim
    for claim in (
        *(quickstart, critical_point, sign_restricted_path, portfolio, fused_mcp),
        *(compressed_sensing, monotone_quantiles, new_penalty, two_means, max_affine),
        global_optimum,
    )
} | {"two_variables": critical_point}


@pytest.mark.parametrize("script", sorted(EXAMPLES.glob("*.py")), ids=lambda p: p.stem)
def test_an_example_shows_what_it_claims(script, capsys, monkeypatch, tmp_path):
    plt.switch_backend("Agg")
    monkeypatch.setattr(plt, "show", lambda: plt.gcf().canvas.draw())
    monkeypatch.chdir(tmp_path)
    try:
        names = runpy.run_path(str(script), run_name="__main__")
        assert capsys.readouterr().out or plt.get_fignums()
    finally:
        plt.close("all")
    if script.stem in CLAIMS:
        CLAIMS[script.stem](**names)


def kinds_of_output(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return [kind for o in outputs for kind in sorted(o.get("data") or [o.get("name")])]


def test_the_lesson_runs_and_stores_its_pictures_and_tables(monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    lesson = nbformat.read(EXAMPLES / "lesson.ipynb", as_version=4)
    stored = kinds_of_output(lesson)
    NotebookClient(lesson, timeout=300, coalesce_streams=True).execute()
    assert kinds_of_output(lesson) == stored
    assert (stored.count("image/png"), stored.count("text/html")) == (4, 2)
    assert "stderr" not in stored  # a warning would show a path on someone's machine
