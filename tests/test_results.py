"""How results print, how pieces are named, and stepping through a solve."""

from html.parser import HTMLParser

import cvxpy as cp
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import dcmodel as dc

HOSTILE = '<script>alert("&")</script>'


@pytest.fixture
def kinked():
    """From 0, a step lands on the kink at 1, which is only critical; 1.5 is best."""
    t = cp.Variable(name="t")
    return dc.Model(cp.square(t - 1.5) / 2, dc.capped_l1(t, 1), gamma=0.5)


class Table(HTMLParser):
    def __init__(self, shown):
        super().__init__()
        self.tags, self.cells = set(), []
        self.feed(shown._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.cells.append(data)


def test_a_result_prints_its_status_and_evidence(kinked):
    lines = [line.split(maxsplit=1) for line in str(kinked.solve()).splitlines()]
    assert lines[0] == ["Result:", "converged"]
    assert ["objective", "0.5"] in lines
    assert ["verdict", "stationary"] in lines
    assert ["pieces", "1 active, all covered"] in lines


@pytest.mark.parametrize(
    ("penalty", "count"),
    [
        (lambda w: -cp.norm1(w[:11]), "2,048 active"),
        (lambda w: -cp.norm1(w), "about 2^200 active"),
        (dc.l1_minus_l2, "infinitely many active"),
    ],
)
def test_counts_of_pieces_stay_short(penalty, count):
    w = cp.Variable(200)
    model = dc.Model(cp.sum_squares(w), penalty(w))
    assert count in str(model.certify(np.zeros(200)))


def test_a_point_that_was_never_tested_claims_no_coverage(kinked):
    with pytest.warns(dc.ConvergenceWarning):
        text = str(kinked.solve(time_limit=0))
    assert "before any test" in text
    assert "covered" not in text


def test_a_table_says_what_the_text_says(kinked):
    result = kinked.solve(start=0)
    for shown in (result, result.certificate, kinked.certify(1), result.history[-1]):
        assert " ".join(Table(shown).cells).split() == str(shown).split()


def test_a_users_names_are_escaped():
    w, lam = cp.Variable(name=HOSTILE), cp.Parameter(nonneg=True, name=HOSTILE)
    table = Table(dc.Model(cp.square(w - 1), dc.mcp(w, lam)).path(lam, [1, 0.5]))
    assert table.cells[0] == f"Path over {HOSTILE}"
    assert table.tags == {"table", "thead", "tbody", "tr", "th", "td"}


@pytest.mark.parametrize(
    ("penalty", "point", "names"),
    [
        (lambda w: dc.k_sparsity(w, 2), [5, 1, 0, -3], ["top 2 = {0, 3}"]),
        (lambda w: dc.k_sparsity(w, 1), [2, -2, 1], ["top 1 = {0}", "top 1 = {1}"]),
        (
            lambda w: dc.k_sparsity(w, 2),
            [3, 0, 0],
            [f"top 2 = {{0, {k}}}; sign {s} at {{{k}}}" for k in (1, 2) for s in "+-"],
        ),
        (lambda w: dc.k_sparsity(w, 6), range(9), ["top 6 = {3, ..., 8}"]),
        (lambda w: dc.capped_l1(w, 1), [1, 2, 0], ["capped = {1}", "capped = {0, 1}"]),
        (lambda w: dc.capped_l1(cp.diff(w), 1), [0, 0, 5], ["capped = {1}"]),
        (lambda w: dc.mcp(w, 1), [0, 1, 3], ["the only piece"]),
        (
            dc.l1_minus_l2,
            [0, 0],
            ["along (1, 0)", "along (-1, 0)", "along (0, 1)", "along (0, -1)"],
        ),
        (
            lambda w: -cp.sum(cp.maximum(w, 0)),
            [1, -1, 0],
            ["largest in each = (0, 1, 0)", "largest in each = (0, 1, 1)"],
        ),
    ],
)
def test_pieces_are_named_in_the_problems_terms(penalty, point, names):
    model = dc.Model(0, penalty(cp.Variable(len(point))))
    assert sorted(map(str, model.active_pieces(list(point)))) == sorted(names)


def test_a_name_gives_no_sign_to_an_entry_that_was_not_picked():
    w = cp.Variable(3)
    pieces = dc.Model(0, dc.k_sparsity(w, 2)).active_pieces(np.zeros(3))
    piece = pieces.steepest(np.array([3.0, -2.0, 1.0]))
    assert str(piece) == "top 2 = {0, 1}; sign + at {0}; sign - at {1}"


def test_a_long_name_is_cut_short():
    model = dc.Model(0, dc.k_sparsity(cp.Variable(100), 50))
    (piece,) = model.active_pieces(np.tile([2.0, 1.0], 50))
    assert str(piece).endswith("20, 22, ... 38 more}")


def test_the_callback_sees_each_iteration_of_the_history(kinked):
    seen = []
    result = kinked.solve(start=0, callback=seen.append)
    assert tuple(seen) == result.history
    assert [step.number for step in seen] == list(range(len(seen)))
    assert [step.point for step in seen] == pytest.approx([0, 1, 1.5])
    assert [step.objective for step in seen] == pytest.approx([1.125, 0.625, 0.5])
    assert (seen[0].move, seen[0].trials) == ("start", ())
    assert seen[-1].active_pieces == 2
    assert dict(seen[-1].trials)["capped = {0}"] == pytest.approx(0.5)


def test_plain_dca_stops_at_a_critical_point_and_says_so(kinked):
    with pytest.warns(dc.ConvergenceWarning, match="better_point"):
        plain = kinked.solve(start=0, method="dca")
    assert (plain.status, plain.certificate.verdict) == ("stalled", "improvable")
    assert plain.point == pytest.approx(1)
    assert "advice" in str(plain)
    resumed = kinked.solve(start=plain.certificate.better_point, method="dca")
    assert resumed.status == "converged"
    assert resumed.point == pytest.approx(1.5)


def test_a_solve_restores_the_thread_pools():
    def threads():
        pools = threadpool_info()
        return {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}

    w, during = cp.Variable(2), []
    model = dc.Model(cp.sum_squares(w - 1), dc.mcp(w, 0.1))
    with threadpool_limits(2):
        before = threads()
        model.solve(callback=lambda _: during.append(threads()))
        assert threads() == before
    assert during[0] <= {1}
