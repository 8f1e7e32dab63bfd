"""General DC programs: published ones with no start, and random ones."""

import numpy as np
import pytest
from published import PROGRAMS
from random_programs import TERMS, Program, draw, is_refuted, judge

import dcmodel as dc


@pytest.mark.parametrize("name", ["hs2", "hs6", "hs8", "hs18", "hs44", "hs61", "hs106"])
def test_a_published_program_reaches_its_optimum(name):
    """The benchmarks run them all."""
    build, optimum = PROGRAMS[name]
    result = dc.Model.from_problem(build()).solve()
    assert result.certificate.verdict == "stationary"
    assert result.objective == pytest.approx(optimum, rel=1e-6, abs=1e-8)


def test_the_oracle_sees_descent_along_a_curved_equality():
    a, b = np.eye(2)
    circle = [(1, TERMS[4], a, b)]  # through the corner, where its normal is a
    for slope, falls in ((a, False), (b, True)):
        functions = [[(1, TERMS[0], slope, b)], circle]
        program = Program(np.zeros(2), functions, np.zeros(1), np.array([True]))
        assert is_refuted(program, program.corner) == falls


@pytest.mark.parametrize("seed", range(4))
def test_the_oracle_refutes_no_verdict(seed):
    assert not judge(seed)[1]


def test_no_multiplier_may_magnify_the_rounding_error_in_a_zero_gradient():
    program = draw(809)  # a product of two zeros binds at its corner
    assert is_refuted(program, program.corner)
    assert program.model().certify(program.corner).verdict != "stationary"
