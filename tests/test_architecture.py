"""Imports run one way, and only the verifier can say `stationary`."""

import ast
from pathlib import Path

import dcmodel

ROOT = Path(dcmodel.__file__).parent
# Each may import from itself and from those before it.
LAYERS = [
    *("errors", "tolerances", "arrays", "numerics", "progress", "results"),
    *("terms", "graph", "structure", "problem", "pieces", "check"),
    *("solve", "certify", "descent", "search", "bounds", "driver", "theory", "model"),
    *("eigen", "__init__", "estimators", "plot"),
]
SOLVERS = {"clarabel", "daqp", "highspy", "osqp", "scs", "scipy.optimize"}


def name_of(file):
    return ".".join(("dcmodel", *file.relative_to(ROOT).with_suffix("").parts))


TREES = {name_of(f): ast.parse(f.read_text("utf-8")) for f in ROOT.rglob("*.py")}


def imports(module):
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            inner = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from [name for name in inner if name in TREES] or [node.module]


def layer(module):
    return LAYERS.index([*module.split("."), "__init__"][1])


def reached_from(package):
    waiting, seen = [name for name in TREES if name.startswith(package)], set()
    while waiting:
        if (module := waiting.pop()) not in seen:
            seen.add(module)
            waiting += imports(module) if module in TREES else []
    return seen


def test_imports_point_one_way():
    upward = [
        f"{module} imports {other}"
        for module in TREES
        for other in imports(module)
        if other.split(".")[0] == "dcmodel" and layer(other) > layer(module)
    ]
    assert upward == []


def test_the_verifier_reaches_no_solver():
    reached = reached_from("dcmodel.check.")
    assert "dcmodel.graph.point" in reached
    own = [module for module in reached if module.startswith("dcmodel.")]
    assert max(map(layer, own)) == LAYERS.index("check")
    assert not reached & SOLVERS
    calls = {
        ast.unparse(node.func)
        for module in own
        for node in ast.walk(TREES[module])
        if isinstance(node, ast.Call)
    }
    solving = {call for call in calls if call.endswith((".solve", ".solve_via_data"))}
    assert solving <= {"np.linalg.solve"}


def test_only_the_verifier_issues_a_verdict_other_than_undecided():
    issuers = {
        module.split(".")[1]
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call)
        and (text := ast.unparse(node)).startswith(("Certificate(", "replace("))
        and ("Certificate(" in text or "verdict=" in text)
        and "UNDECIDED" not in text
    }
    assert issuers == {"check"}
