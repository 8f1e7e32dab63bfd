"""A convex model means what it means to cvxpy, whatever atoms it holds."""

import re

import cvxpy as cp
import numpy as np
import pytest
from catalogue import ATOMS, ATTRIBUTES, CONSTRAINTS, REFUSED

import dcmodel as dc
from dcmodel.graph.atoms import Opaque
from dcmodel.graph.compiler import Compiler
from dcmodel.graph.linear import Input, Linear
from dcmodel.graph.point import Evaluation, atoms_in
from dcmodel.numerics import numerics
from dcmodel.pieces.tangent import Tangent

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:cvxpy", "ignore:.*approx")
every_atom = pytest.mark.parametrize(("shape", "atom"), ATOMS.values(), ids=ATOMS)


def is_square(shape):
    return len(shape) > 1 and shape[-1] == shape[-2]


def inside(shape):
    """A point in every atom's domain, with no ties."""
    x = np.random.default_rng(3).uniform(0.2, 0.6, shape)
    return (x + x.mT) / 2 + np.eye(shape[-1]) if is_square(shape) else x


def distance(x):
    target = np.random.default_rng(1).normal(0.5, 1, x.shape)
    return cp.sum_squares(
        x - target - (2 * np.eye(x.shape[-1]) if is_square(x.shape) else 0)
    )


def assert_agrees(loss, constraints=()):
    least = cp.Problem(cp.Minimize(loss), constraints).solve(cp.CLARABEL)
    result = dc.Model(loss, 0, constraints).solve()
    assert result.certificate.verdict == "stationary"
    assert result.objective == pytest.approx(least, rel=2e-6, abs=2e-6)


def test_the_catalogue_omits_nothing():
    listed = {name.split(",")[0] for name in ATOMS | REFUSED | CONSTRAINTS}
    for shape, atom in [*ATOMS.values(), *REFUSED.values()]:
        waiting = [atom(cp.Variable(shape))]
        for node in waiting:
            listed |= {kind.__name__ for kind in type(node).__mro__}
            waiting += node.args
    homes = "cvxpy.atoms", "cvxpy.constraints", "cvxpy.transforms"
    public = {
        name
        for name, member in vars(cp).items()
        if getattr(member, "__module__", "").startswith(homes)
    }
    elsewhere = {"prod", "Prod"}  # which has a split
    not_atoms = {"Cone", "Constraint", "linearize"}
    complex_only = {"real", "imag"}
    assert public - listed == elsewhere | not_atoms | complex_only
    used = {name for _, attributes in ATTRIBUTES for name in attributes}
    assert used == set(cp.Variable().attributes)


@pytest.mark.parametrize("name", ATOMS)
def test_an_atom_as_a_loss_and_as_a_constraint(name):
    """To save time, the variants of one atom after the first take turns at each."""
    shape, atom = ATOMS[name]
    turn = [n for n in ATOMS if n.split(",")[0] == name.split(",")[0]].index(name)
    x = cp.Variable(shape, value=inside(shape))
    e = atom(x) if atom(x).is_convex() else -atom(x)
    limit = np.reshape(e.value, e.shape) + 0.05
    weights = np.random.default_rng(2).uniform(0.5, 1.5, e.shape)
    if e.is_affine():  # its values, checked below, say all
        return
    if turn % 2 == 0:
        assert_agrees(distance(x) + cp.sum(cp.multiply(weights, e)))
    if turn % 2 == 1 or turn == 0:
        assert_agrees(distance(x), [e <= limit])


@every_atom
@numerics()
def test_derivatives_agree_with_finite_differences(shape, atom):
    x = cp.Variable(shape, value=inside(shape))
    e, rng = atom(x), np.random.default_rng(0)
    graph = Compiler({id(x): Linear.of(Input(x.size))})(e)
    point, weights, d = (
        np.ravel(x.value),
        rng.normal(size=e.size),
        rng.normal(size=x.size),
    )
    value = Evaluation(point).value(graph)
    assert value == pytest.approx(np.ravel(e.value), rel=1e-5, abs=1e-6)
    if any(isinstance(each, Opaque) for each in atoms_in(graph)):
        assert re.match(
            "quantum|SuppFunc", type(next(atoms_in(graph)).template).__name__
        )
        return
    f, h = graph.left(weights[None]), 1e-6
    behind, here, ahead = (
        Tangent(f, Evaluation(point + t * d), None) for t in (-h, 0, h)
    )
    rise = ahead.point.value(f)[0] - behind.point.value(f)[0]
    assert here.gradient @ d == pytest.approx(rise / (2 * h), rel=1e-5, abs=1e-6)
    bend = here.hessian(np.ones(1), np.arange(x.size)) @ d
    turn = (ahead.gradient - behind.gradient) / (2 * h)
    assert bend == pytest.approx(turn, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("name", CONSTRAINTS)
def test_a_constraint_class(name):
    shape, constraint = CONSTRAINTS[name]
    x = cp.Variable(shape)
    if name in ("FiniteSet", "OpRelEntrConeQuad"):
        with pytest.raises(dc.ModelError, match=name):
            dc.Model(distance(x), 0, [constraint(x)])
    else:
        assert_agrees(distance(x), [constraint(x)])


@pytest.mark.parametrize(("shape", "attributes"), ATTRIBUTES)
def test_a_variable_attribute(shape, attributes):
    x = cp.Variable(shape, **attributes)
    refused = ["complex", "imag", "hermitian", "diag", "boolean", "integer", "sparsity"]
    if name := next((name for name in attributes if name in refused), None):
        with pytest.raises(dc.ModelError, match=name):
            dc.Model(distance(x))
    else:
        assert_agrees(distance(x) + cp.sum(x))


@pytest.mark.parametrize(("shape", "atom"), REFUSED.values(), ids=REFUSED)
def test_other_atoms_are_refused_by_name_wherever_they_stand(shape, atom):
    x = cp.Variable(shape)
    e = cp.sum(atom(x))
    for parts in ((e,), (0, e), (distance(x), 0, [e <= 1])):
        with pytest.raises(
            dc.ModelError, match=r"Perspective|(because of|The term|The constraint) "
        ):
            dc.Model(*parts)


def test_a_float_exponent_adds_no_constraint():
    w = cp.Variable(3)
    result = dc.Model(cp.sum((w - np.r_[0.5, 1.5, 2]) ** 2.0) / 2, dc.mcp(w, 1)).solve()
    assert result[w] == pytest.approx([0, 0.75, 1.5])
    assert result.objective == pytest.approx(2.3125)


def test_a_domain_that_empties_w_is_named():
    w = cp.Variable()
    model = dc.Model(cp.sum((w * np.r_[1, -1] - 1) ** 6), dc.mcp(w, 1))
    with pytest.raises(dc.InfeasibleError, match=r"domain of Power.*6.*cp\.abs"):
        model.solve()


def test_an_even_power_that_cvxpy_misreads_is_refused():
    w = cp.Variable()
    with pytest.raises(dc.ModelError, match="base is negative"):
        dc.Model(cp.power(cp.abs(w) - 1, 2, approx=False))


def test_each_matrix_of_a_stack_is_symmetric():
    S = cp.Variable((2, 2, 2), symmetric=True)
    loss = cp.sum_squares(S - np.arange(8).reshape(2, 2, 2))
    assert dc.Model(loss).solve().objective == pytest.approx(1)


def test_a_variable_scale_converges():
    rng, w, s = np.random.default_rng(0), cp.Variable(3), cp.Variable()
    X, y = rng.standard_normal((10, 3)), rng.standard_normal(10)
    loss = cp.quad_over_lin(X @ w - y, s) + 10 * s
    assert dc.Model(loss, 0.1 * cp.norm1(w)).solve().objective == pytest.approx(
        11.374296
    )
