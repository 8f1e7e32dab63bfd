"""The first fit in a new process: start-up, imports and any compilation included."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from .peers import RESIDUAL
from .problems import ROOT, Case
from .race import Rival, race
from .timing import timed

PROLOGUE = """
import sys
import numpy as np
X, y, (lam,), a = np.load(sys.argv[1]).values()
"""
DCMODEL = """
import cvxpy as cp
import dcmodel as dc
w = cp.Variable(X.shape[1])
result = dc.Model(dc.squared_loss(X @ w, y), dc.mcp(w, lam, float(a))).solve()
np.save(sys.argv[2], result[w])
print(result.certificate.verdict)
"""
SKGLM = f"""
from skglm import MCPRegression
model = MCPRegression(lam, float(a), tol={RESIDUAL}, fit_intercept=False).fit(X, y)
np.save(sys.argv[2], model.coef_)
"""


def dcmodel(problem):
    time, point, verdict = _run_script(DCMODEL, problem)
    return time, point, [verdict]


def skglm(problem):
    return _run_script(SKGLM, problem)[:2]


def _run_script(script, problem):
    with tempfile.TemporaryDirectory() as folder:
        data, answer = Path(folder, "data.npz"), Path(folder, "answer.npy")
        np.savez(data, problem.X, problem.y, problem.lams, problem.a)
        command = [sys.executable, "-c", PROLOGUE + script, data, answer]
        time, output = timed(
            lambda: subprocess.check_output(command, cwd=ROOT, text=True), budget=3
        )
        return time, np.load(answer)[np.newaxis], output.strip()


def run(options):
    cases = [Case("squared", "mcp", 200, 1000)]
    race("First fit in a new process", cases, [Rival(skglm, 5, 8)], options, dcmodel)
