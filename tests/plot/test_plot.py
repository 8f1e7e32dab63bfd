"""The pictures show the right numbers."""

import copy
import subprocess
import sys
from itertools import pairwise

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from matplotlib.contour import ContourSet

import dcmodel as dc
from dcmodel import plot
from dcmodel.estimators import DCRegressorCV


@pytest.fixture(autouse=True)
def _no_windows():
    plt.switch_backend("Agg")
    yield
    plt.close("all")


def curves(ax):
    return {line.get_label(): line.get_xydata().T for line in ax.lines}


def filled(ax):
    """A test of membership for each filled region, in the order drawn."""
    sets = [c for c in ax.collections if isinstance(c, ContourSet) and c.filled]
    return [
        # Parts and holes alternate, so count the outlines around the point.
        lambda point, s=s: (
            sum(
                plt.Polygon(outline).get_path().contains_point(point)
                for outline in s.get_paths()[0].to_polygons()
            )
            % 2
        )
        for s in sets
    ]


def near(w, target):
    return cp.sum_squares(w - np.array(target)) / 2


def test_importing_dcmodel_does_not_import_matplotlib():
    code = "import sys, dcmodel; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_each_plot_draws_on_the_axes_given_and_leaves_values_alone():
    t, gamma = cp.Variable(), cp.Parameter(nonneg=True)
    model = dc.Model(near(t, 1.5), dc.capped_l1(t, 1), [t >= 0], gamma)
    path = model.path(gamma, [2, 0.5])
    t.value = 7.0
    for draw in (
        lambda ax: plot.penalty(model.penalty, at=1, ax=ax),
        lambda ax: plot.objective(model, (-1, 3), at=1, result=path.results[1], ax=ax),
        lambda ax: plot.certificate(model, 1, ax=ax),
        lambda ax: plot.convergence(path.results[1], ax=ax),
        lambda ax: plot.path(path, t, ax=ax),
    ):
        _, (ax, current) = plt.subplots(2)
        assert draw(ax) is ax
        assert ax.has_data()
        assert not current.has_data()
        assert (t.value, gamma.value) == (7.0, 0.5)


def test_a_penalty_is_drawn_with_g_h_and_the_tangents_of_its_pieces():
    drawn = curves(plot.penalty(dc.capped_l1(cp.Variable(), 1), at=1))
    t = drawn["g"][0]
    assert drawn["P = g − h"][1] == pytest.approx(np.minimum(abs(t), 1))
    assert drawn["g"][1] == pytest.approx(abs(t))
    assert drawn["h"][1] == pytest.approx(np.maximum(abs(t) - 1, 0))
    assert drawn["capped = {}"][1] == pytest.approx(0 * t)
    assert drawn["capped = {0}"][1] == pytest.approx(t - 1)


def test_majorants_lie_above_the_objective_and_touch_it():
    t = cp.Variable()
    model = dc.Model(near(t, 1.5), dc.capped_l1(t, 1), gamma=0.5)
    drawn = curves(plot.objective(model, (-1, 3), at=1, result=model.solve(start=0)))
    grid, Z = drawn["objective"]
    for name in ("capped = {}", "capped = {0}"):
        assert (drawn[name][1] >= Z - 1e-12).all()
        assert np.interp(1, grid, drawn[name][1]) == pytest.approx(0.625)
    assert drawn["iterates"].ravel() == pytest.approx([0, 1, 1.5, 1.125, 0.625, 0.5])
    assert "improvable" in drawn


def test_under_a_budget_a_piece_shows_the_interval_that_it_allows():
    t = cp.Variable()
    model = dc.ConstrainedModel(near(t, 3), dc.log_penalty(t, 1, 1), np.log(2))
    grid, loss = curves(plot.objective(model, (-2, 2), at=1))["the only piece"]
    # |t| - (1 - log 2) - (t - 1)/2 <= log 2
    assert grid[np.isfinite(loss)][[0, -1]] == pytest.approx([-1 / 3, 1], abs=0.011)


def test_the_plane_shows_w_and_where_a_piece_descends():
    w = cp.Variable(2)
    model = dc.Model(near(w, [0.5, 0]), dc.l1_minus_l2(w), [cp.sum(w) <= 1])
    infeasible, descends = filled(plot.objective(model, (-1, 1.5), at=[0, 0]))
    assert [infeasible(p) for p in [(0.6, 0.5), (0.4, 0.5)]] == [1, 0]
    assert [descends(p) for p in [(0.5, 0), (0, 0.5), (-0.2, 0)]] == [1, 0, 0]


@pytest.mark.parametrize(
    ("budget", "constraints", "inside", "outside"),
    [
        (9, lambda w: [w[0] + 0.7 * w[1] == 1], (0.3, 1), (0.5, 1)),
        (0, lambda w: [], (0, 1), (0.2, 1)),
        (9, lambda w: [cp.norm(w) <= 1], (0.6, 0.6), (0.8, 0.8)),
    ],
)
def test_thin_and_curved_sets_show(budget, constraints, inside, outside):
    w = cp.Variable(2)
    model = dc.ConstrainedModel(near(w, 1), dc.k_sparsity(w, 1), budget, constraints(w))
    (infeasible,) = filled(plot.objective(model, [(-1, 2), (-1.1, 1.9)]))
    assert (infeasible(inside), infeasible(outside)) == (0, 1)


def test_several_nonconvex_constraints_show_with_the_set_that_a_piece_allows():
    w = cp.Variable(2)
    model = dc.Model(near(w, 0), dc.mcp(w, 0.1), [cp.norm(w) >= 1, cp.abs(w[0]) >= 0.5])
    infeasible, allowed = filled(plot.objective(model, (-2, 2), at=[1, 0]))
    assert [infeasible(p) for p in [(0.7, 0), (0.2, 1.5), (0.7, 1.5)]] == [1, 1, 0]
    assert [allowed(p) for p in [(1.2, 1.5), (0.7, 1.5), (-1.5, 0)]] == [1, 0, 0]


def test_a_curved_equality_shows_and_offers_a_descent():
    w = cp.Variable(2)
    model = dc.Model(w[0], constraints=[cp.sum_squares(w) == 1])
    (infeasible,) = filled(plot.objective(model, (-2, 2)))
    assert [infeasible(p) for p in [(0.6, 0.8), (0.5, 0.7), (0.7, 0.9)]] == [0, 1, 1]
    assert plot.certificate(model, [0, 1]).patches[0].get_width() > 0.1


def test_a_maximised_objective_is_drawn_in_its_own_sense():
    t = cp.Variable()
    model = dc.Model.from_problem(cp.Problem(cp.Maximize(cp.abs(t) - cp.square(t))))
    drawn = curves(plot.objective(model, (-1, 1), at=0))
    grid, Z = drawn["objective"]
    assert np.allclose(Z, abs(grid) - grid**2)
    assert drawn["sign + at {0}"][1] == pytest.approx(grid - grid**2)
    bars = plot.certificate(model, 0).patches
    assert [bar.get_width() for bar in bars] == pytest.approx([0.25, 0.25])


def test_a_certificate_has_a_bar_for_each_pieces_decrease():
    w = cp.Variable(3, name="w")
    model = dc.Model(near(w, [3, 0.5, 0]), dc.k_sparsity(w, 2))
    ax = plot.certificate(model, [3, 0, 0])
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([0.125, 0, 0, 0])
    assert ax.get_yticklabels()[0].get_text() == "top 2 = {0, 1}; sign + at {1}"
    assert ax.get_title() == "improvable\ndescent: w[1] +0.5"
    ax = plot.certificate(model, [3, 0.5, 0])
    assert (ax.get_title(), ax.patches[0].get_width()) == ("stationary", 0)


def test_of_many_pieces_the_one_that_descends_is_shown():
    w = cp.Variable(60)
    ax = plot.certificate(
        dc.Model(near(w, np.eye(60)[50]), dc.k_sparsity(w, 1), gamma=2), np.zeros(60)
    )
    assert "12 of 120 pieces" in ax.get_title()
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([0.5] + [0] * 11)


def test_unbounded_pieces_and_infeasible_points_are_called_so():
    t = cp.Variable()
    model = dc.Model(cp.abs(t), -2 * cp.abs(t), [t >= -1])
    assert [text.get_text() for text in plot.certificate(model, 0).texts] == [
        "unbounded",
        "1",
    ]
    assert plot.certificate(model, -2).get_title() == "infeasible"


def test_convergence_draws_the_history():
    w = cp.Variable(2)
    result = dc.Model(near(w, [2, 1]), dc.l1_minus_l2(w)).solve(start=[-1, 3])
    (_, drawn) = curves(plot.convergence(result, label="run"))["run: stationary"]
    assert drawn.tolist() == [step.objective for step in result.history]


def test_a_path_names_its_largest_entries_and_leaves_out_its_zeros():
    w, lam = cp.Variable(14), cp.Parameter(nonneg=True, name="lam")
    path = dc.Model(near(w, range(14)), dc.mcp(w, lam)).path(lam, [9.5, 2.5, 0.5])
    ax = plot.path(path, w, names="abcdefghijklmn")
    assert [text.get_text() for text in ax.get_legend().texts] == list("efghijklmn")
    assert (len(ax.lines), ax.get_xlabel(), ax.get_xscale()) == (13, "lam", "log")
    assert curves(ax)["n"].tolist() == [path.values.tolist(), path[w][:, 13].tolist()]


def test_no_automatic_name_is_shown():
    a, b, lam = cp.Variable(), cp.Variable(), cp.Parameter(nonneg=True)
    model = dc.Model(near(a, 1) + near(b, 2), dc.mcp(a, lam))
    path = model.path(lam, [2, 0.5])
    plane, curve = plot.objective(model, (0, 3)), plot.path(path, b)
    assert (plane.get_xlabel(), plane.get_ylabel()) == ("w₁", "w₂")
    assert (curve.get_xlabel(), curve.get_ylabel()) == ("θ", "w₂")
    assert repr(path).startswith("Path over θ")


@pytest.fixture(scope="module")
def fitted():
    rng = np.random.default_rng(0)
    names = ["_id", "$ per $_", *"abcdefghij"]
    X = pd.DataFrame(rng.standard_normal((60, 12)), columns=names)
    y = X["j"] * 4 + X["_id"] * 3 + X["$ per $_"] * 2 + rng.standard_normal(60)
    X["j"] *= 1e6  # so that the first to enter has the smallest coefficient
    return DCRegressorCV(lams=12, cv=3).fit(X, y)


def test_an_estimators_path_names_the_features_that_enter_first(fitted):
    ax = plot.path(fitted)
    ax.figure.canvas.draw()  # which fails if a name is read as mathematics
    shown = [text.get_text().strip() for text in ax.get_legend().texts]
    assert shown[:2] == ["_id", r"\$ per \$_"]
    assert (len(shown), shown[-1]) == (11, f"chosen: {fitted.lam_:.3g}")
    assert curves(ax)["j"][1].tolist() == fitted.coef_path_[:, -1].tolist()


def test_cross_validation_draws_the_mean_its_error_and_the_choice(fitted):
    fitted = copy.deepcopy(fitted)
    fitted.cv_certified_[4, 1] = False
    ax, scores = plot.cross_validation(fitted), fitted.cv_scores_
    mean, error = scores.mean(axis=1), scipy.stats.sem(scores, axis=1)
    drawn = curves(ax)
    assert drawn["mean of 3 folds"][1] == pytest.approx(mean)
    assert drawn[f"chosen: {fitted.lam_:.3g}"][0].tolist() == [fitted.lam_] * 2
    assert drawn["not certified"].ravel() == pytest.approx([fitted.grid_[4], mean[4]])
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert band.min() == pytest.approx((mean - error).min())


def test_a_criterion_is_drawn_in_place_of_scores():
    X = np.random.default_rng(0).standard_normal((30, 4))
    fitted = DCRegressorCV(lams=5, criterion="bic").fit(X[:, 1:], X[:, 0] + X[:, 1])
    ax = plot.cross_validation(fitted)
    assert ax.lines[0].get_ydata().tolist() == fitted.criterion_path_.tolist()
    assert ax.get_ylabel() == "BIC (lower is better)"


@pytest.mark.parametrize("span", [9, 45, 450, 1e3, 1e5])
def test_ticks_on_a_log_axis_are_several_and_do_not_overlap(span):
    t, lam = cp.Variable(), cp.Parameter(nonneg=True)
    values = np.geomspace(0.04, 0.04 / span, 3)
    ax = plot.path(dc.Model(near(t, 1), dc.mcp(t, lam)).path(lam, values))
    ax.figure.canvas.draw()
    low, high = ax.get_xlim()
    ticks = [t for t in ax.get_xticklabels() if low <= t.get_position()[0] <= high]
    assert len(ticks) >= 3

    boxes = [tick.get_window_extent() for tick in ticks]
    assert not any(a.overlaps(b) for a, b in pairwise(boxes))


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda w: plot.penalty(dc.mcp(w, 1)), "one scalar"),
        (lambda w: plot.penalty(dc.mcp(cp.Variable(), 1), (1, 0)), "low < high"),
        (lambda w: plot.objective(dc.Model(cp.norm1(w)), (0, 1)), "one or two"),
        (lambda w: plot.cross_validation(w), "after its fit"),
    ],
)
def test_what_cannot_be_drawn_is_refused_before_a_figure_opens(draw, cause):
    with pytest.raises(dc.ModelError, match=cause):
        draw(cp.Variable(3))
    assert not plt.get_fignums()
