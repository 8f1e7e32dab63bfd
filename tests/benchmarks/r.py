"""Calling R, whose packages are peers. Set RSCRIPT if Rscript is not on the path."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

_PRELUDE = """
.read <- function(name, shape) {
  value <- readBin(name, "double", prod(shape))
  if (length(shape) > 1) array(value, shape) else value
}
.write <- function(name, value) {
  shape <- if (is.null(dim(value))) length(value) else dim(value)
  writeBin(as.double(c(length(shape), shape, value)), paste0(name, ".out"))
}
best_time <- function(work, repeats = 3, budget = 1) {
  times <- c()
  while (length(times) < repeats && sum(times) < budget) {
    times <- c(times, system.time(answer <- work())[["elapsed"]])
  }
  list(time = min(times), answer = answer)
}
"""


def rscript():
    """The path of Rscript, or None."""
    return os.environ.get("RSCRIPT") or shutil.which("Rscript")


def call(code, outputs, timeout=170, **inputs):
    """Run R code on named arrays, and return the arrays that `outputs` names.

    The code may use ``best_time(function() ...)``, which gives `time` and `answer`.
    """
    with tempfile.TemporaryDirectory() as name:
        folder, lines = Path(name), [_PRELUDE]
        for key, value in inputs.items():
            value = np.atleast_1d(value).astype(float)
            value.T.tofile(folder / key)  # R stores matrices by columns
            shape = ", ".join(map(str, value.shape))
            lines.append(f'{key} <- .read("{key}", c({shape}))')
        lines += [code, *(f'.write("{key}", {key})' for key in outputs)]
        (folder / "run.R").write_text("\n".join(lines))
        subprocess.run([rscript(), "run.R"], cwd=folder, check=True, timeout=timeout)
        return [_array(np.fromfile(folder / f"{key}.out")) for key in outputs]


def _array(flat):
    end = 1 + int(flat[0])
    return flat[end:].reshape(flat[1:end].astype(int), order="F")
