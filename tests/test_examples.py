"""Every example runs offline, and shows what it claims to show."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient
from scipy.spatial.distance import pdist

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


def circle_packing(result, centres, radii, **_):
    assert certified(result)
    gaps = pdist(result[centres]) - pdist(radii[:, None], lambda a, b: a[0] + b[0])
    assert gaps.min() == pytest.approx(0, abs=1e-9)


def boolean_least_squares(result, x, errors, **_):
    assert certified(result)
    assert np.abs(result[x]) == pytest.approx(1, abs=1e-9)
    assert errors[1] < errors[0]


def path_planning(result, x, obstacles, **_):
    assert certified(result)
    room = [np.linalg.norm(result[x] - c, axis=1) - r for c, r in obstacles]
    assert np.min(room) == pytest.approx(0, abs=1e-9)


def collision_avoidance(result, gaps, **_):
    assert certified(result)
    assert np.min(gaps) == pytest.approx(1.5, abs=1e-9)


def phase_retrieval(found, signal, **_):
    assert found == pytest.approx(signal, abs=1e-9)


def filter_design(result, response, decibels, **_):
    assert certified(result)
    assert response[128:].max() < decibels + 0.1 < -25


def sparse_singular_vectors(path, sizes, least, **_):
    assert certified(*path)
    assert sizes[0] < sizes[-1]
    assert path.objectives[-1] == pytest.approx(least)


def covariance_estimation(result, errors, **_):
    assert certified(result)
    assert errors[1] < errors[0]


def sector_portfolio(result, w, sectors, **_):
    assert certified(result)
    held = result[w] != 0
    assert np.bincount(sectors[held]).max() == 2
    assert result[w][held].min() >= 0.12 - 1e-9


def low_rank_completion(result, errors, **_):
    assert certified(result)
    assert errors[1] < 1e-6 < 0.1 < errors[0]


# Each takes the variables of the script that it is named after.
CLAIMS = {
    claim.__name__: claim
    for claim in (
        *(quickstart, critical_point, sign_restricted_path, portfolio, fused_mcp),
        *(compressed_sensing, monotone_quantiles, new_penalty, two_means, max_affine),
        *(circle_packing, boolean_least_squares, path_planning, collision_avoidance),
        *(phase_retrieval, filter_design, sparse_singular_vectors, sector_portfolio),
        *(covariance_estimation, low_rank_completion, global_optimum),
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
