"""No witness proves a false claim, and no fault on the solving side earns a verdict."""

import cvxpy as cp
import numpy as np
import pytest

import dcmodel as dc
from dcmodel.certify import first_order, gap
from dcmodel.certify.multipliers import Guess
from dcmodel.check.cones import feasibility_form, is_empty
from dcmodel.check.recession import is_ray
from dcmodel.check.verifier import Verifier
from dcmodel.check.witness import ForAll, ForEach, LossMinimum, Multipliers, PrimalDual
from dcmodel.graph.point import atoms_in
from dcmodel.solve import cone, interior, projection
from dcmodel.solve.backend import Solution
from dcmodel.solve.solver import Solver

pytestmark = pytest.mark.filterwarnings("ignore::dcmodel.errors.ConvergenceWarning")

rng = np.random.default_rng(0)
X = rng.standard_normal((12, 4))
y = X @ [2, -1, 0, 1] + rng.standard_normal(12)
w = cp.Variable(4)
squares, absolute = dc.squared_loss(X @ w, y), cp.norm1(X @ w - X[:, 0]) / 20
S = cp.diag(w) + np.ones((4, 4))

# Each model, with a feasible point that is not stationary.
WRONG = {
    "rows": (dc.Model(squares, dc.mcp(w, 0.1), [cp.sum(w) == 1, w[1] + w[2] <= 0]), 0),
    "kinks": (dc.Model(absolute + squares, dc.scad(w, 0.1)), 0),
    "a ball": (dc.Model(squares, dc.mcp(w, 0.1), [cp.norm(w) <= 1]), 0),
    "groups": (dc.Model(squares, dc.mcp(dc.group_norms(w, [0, 0, 1, 1]), 0.1)), 0),
    "a maximum": (dc.Model(squares + cp.max(w[1:]) / 9, dc.mcp(w, 0.1)), 0),
    "a budget": (dc.ConstrainedModel(squares, dc.k_sparsity(w, 2), 0, [w[1] >= 0]), 0),
    "a sphere": (dc.Model(squares, 0, [cp.sum_squares(w) == 1]), 2),
    "a cone": (dc.Model(squares, dc.mcp(w, 0.1), [S >> 0]), 0),
    "a sphere in a cone": (dc.Model(squares, 0, [cp.norm(w) == 1, S >> 0]), 2),
}


def wrong(case):
    model, axis = WRONG[case]
    return model, np.eye(4)[axis]


def random_multipliers(problem, rng):
    def draw(size):
        return rng.standard_cauchy(size) * rng.choice([0, 1, 1e9])

    gs = (constraint.penalty.g for constraint in problem.constraints)
    atoms = atoms_in(problem.convex, problem.region.curved, *gs)
    sizes = len(problem.region.b), problem.region.curved.size, len(problem.opposite)
    return Multipliers(*map(draw, sizes), {a: draw(a.argument.size) for a in atoms})


@pytest.mark.parametrize("case", WRONG)
def test_no_multipliers_pass_a_point_that_can_be_improved(case):
    model, x = wrong(case)
    assert model.objective(model.certify(x).better_point) < model.objective(x) - 1e-4
    problem, rng = model._problem(), np.random.default_rng(1)
    with np.errstate(all="ignore"):
        verifier = Verifier(problem, x, 1e-7)
        for _ in range(40):
            each = [random_multipliers(problem, rng) for _ in range(rng.integers(1, 7))]
            for witness in (
                ForAll(each[0]),
                ForEach(each),
                LossMinimum(ForAll(each[0])),
            ):
                assert verifier.verify(witness, "").verdict == "undecided"


def test_multipliers_of_the_wrong_sign_or_on_slack_rows_are_ignored():
    v = cp.Variable(2)
    problem = dc.Model(cp.sum(v), 0, [cp.sum(v) <= 1, cp.sum(v) >= -1])._problem()
    exact = {(0.5, 0.5): [-1, 0], (0, 0): [0, 1], (-0.5, -0.5): [0, 1]}
    with np.errstate(all="ignore"):
        verdicts = [
            Verifier(problem, np.array(x, float), 1e-7)
            .verify(ForAll(Multipliers(np.array(linear, float))), "")
            .verdict
            for x, linear in exact.items()
        ]
    assert verdicts == ["undecided", "undecided", "stationary"]


def test_a_subgradient_outside_its_range_is_cut_back():
    t = cp.Variable()
    for weight, verdict in ((0.9, "undecided"), (1.1, "stationary")):
        problem = dc.Model(t + weight * cp.abs(t - 1))._problem()
        (atom,) = atoms_in(problem.loss)
        witness = ForAll(Multipliers(subgradients={atom: np.array([-1 / weight])}))
        with np.errstate(all="ignore"):
            assert (
                Verifier(problem, np.ones(1), 1e-7).verify(witness, "").verdict
                == verdict
            )


def lying(kind, honest):
    """Clarabel, with a false status or false numbers."""

    def solve(*problem):
        status, (primal, slack, dual) = honest(*problem)
        match kind:
            case "zero duals":
                return status, PrimalDual(primal, slack, 0 * dual)
            case "negated duals":
                return status, PrimalDual(primal, slack, -dual)
            case "solved":
                return kind, PrimalDual(0 * primal, problem[4], 0 * dual)
        return kind, PrimalDual(primal, slack, dual)

    return solve


@pytest.mark.parametrize(
    "kind", ["zero duals", "negated duals", "solved", "infeasible", "unbounded"]
)
@pytest.mark.parametrize("case", ["rows", "kinks", "a budget", "a cone"])
def test_a_solvers_status_and_duals_earn_no_claim(monkeypatch, case, kind):
    model, x = wrong(case)
    with monkeypatch.context() as patch:
        for module in (cone, interior):
            patch.setattr(module, "solve_cones", lying(kind, interior.solve_cones))
        assert model.certify(x).verdict != "stationary"
        result = model.solve(start=x, solver="conic", max_iter=2)
    if result.certificate.verdict == "stationary":
        assert model.certify(result).verdict == "stationary"


@pytest.mark.parametrize("case", WRONG)
def test_a_back_end_that_stands_still_with_false_duals_earns_no_claim(
    monkeypatch, case
):
    model, x = wrong(case)
    duals = random_multipliers(model._problem(), np.random.default_rng(2))
    monkeypatch.setattr(Solver, "solve", lambda *_: Solution(x, duals, ray=np.ones(4)))
    monkeypatch.setattr(Solver, "duals_at", lambda *_: duals)
    monkeypatch.setattr(
        first_order, "guess_multipliers", lambda *_: Guess(duals, 0 * x)
    )
    assert model.solve(start=x, max_iter=0).certificate.verdict != "stationary"


def test_the_solution_of_another_subproblem_proves_nothing(monkeypatch):
    model, x = wrong("a cone")
    best, solutions = model.solve(), []
    honest = gap.solve_form

    def first_again(*problem):
        solutions.append(honest(*problem))
        return solutions[0]

    monkeypatch.setattr(gap, "solve_form", first_again)
    monkeypatch.setattr(
        first_order.FirstOrder, "evidence", lambda *_: first_order.Evidence("", 1)
    )
    assert model.certify(best).method == "subproblems"
    assert model.certify(x).verdict != "stationary"


def test_a_ray_must_be_feasible_and_fall_for_ever():
    v = cp.Variable(2)

    def holds(loss, constraints, direction):
        problem = dc.Model(loss, 0, constraints)._problem()
        with np.errstate(all="ignore"):
            return is_ray(problem, np.ones(2), np.array(direction, float))

    assert holds(-v[0], [v[0] <= v[1]], [1, 1])
    assert not holds(-v[0], [v[0] <= v[1]], [1, 1 - 1e-9])
    assert not holds(-v[0], [cp.square(v[0]) <= v[1]], [1e-9, 1])
    assert not holds(-v[0] + 1e-12 * cp.square(v[1]), [v[0] == v[1]], [1, 1])
    assert not holds(cp.inv_pos(v[0]), [v >= 1], [1, 0])
    assert not holds(-cp.sum(v), [dc.mcp(v, 1) <= 2], [1, 1])
    assert not holds(-cp.sum(v), [v <= 1e30], [1, 1])


def test_a_solvers_word_that_a_set_is_empty_is_no_proof(monkeypatch):
    v = cp.Variable(2)
    model = dc.Model(0, dc.mcp(v, 1), [cp.sum_squares(v - 1e5) <= 1])
    problem = model._problem()
    rows = len(feasibility_form(problem, np.zeros(2))[0].b)
    with np.errstate(all="ignore"):
        assert not any(
            is_empty(problem, np.zeros(2), d) for d in rng.normal(size=(9, rows))
        )
    for module in (cone, interior):
        monkeypatch.setattr(
            module, "solve_cones", lying("infeasible", interior.solve_cones)
        )
    monkeypatch.setattr(projection, "restore", lambda _, x, *more, **options: x)
    with pytest.raises(dc.InfeasibleError, match="nor a proof"):
        model.solve()


def test_a_verdict_that_takes_a_solvers_word_says_so():
    v = cp.Variable(12)
    loss = cp.sum_squares(v - 1) / 2
    model = dc.Model(loss, dc.k_sparsity(v, 2), [cp.diff(v) == 0], gamma=3)
    certificate = model.certify(np.zeros(12))
    assert (certificate.verdict, certificate.method) == (
        "stationary",
        "branch and bound",
    )
    assert "HiGHS" in certificate.rests_on
    assert "rests on" in repr(certificate)
