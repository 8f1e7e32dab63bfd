"""Sparse eigenproblems: known optima, paths, wide data, and SparsePCA as a peer."""

import json
from functools import partial

import numpy as np

import dcmodel as dc

from ..eigen.exhaustive import best_value
from .problems import DATA
from .table import duration, print_table, ratio, tally, target
from .timing import timed

DESIGNS = 200


def run(options):
    studies = {"random, p 12, full C, k 2 to 10": _random}
    for name, level in (("lam", 3), ("tau", 5), ("k", 50)):
        studies[f"62x20000 factor, {name} {level}"] = partial(_wide, {name: level})
    if DATA.exists():
        studies["pitprops, k 1 to 13"] = _pitprops
        for name in ("lam", "tau", "k"):
            studies[f"colon, 50 values of {name}"] = partial(_path, name)
        for alpha in (3, 5, 7) if options.peers else ():
            studies[f"colon, as SparsePCA at alpha {alpha}"] = partial(_peer, alpha)
    rows = (_row(label, *studies[label](options)) for label in options.select(studies))
    print_table("Sparse eigenproblems", rows)


def _row(label, time, results, found, goal):
    return {
        "work": label,
        "time": duration(time),
        "found": found,
        "verdict": tally(result.certificate.verdict for result in results),
        "target": goal,
    }


def _optima(problems, optima, needed):
    runs = [timed(partial(dc.sparse_eigen, **given), repeats=1) for given in problems]
    times, results = zip(*runs, strict=True)
    hits = sum(r.value >= b * (1 - 1e-9) for r, b in zip(results, optima, strict=True))
    goal = target(f"{needed} optimal", optima=hits >= needed)
    return np.mean(times), results, f"{hits} of {len(optima)} optimal", goal


def _random(options):
    problems = []
    for seed in range(DESIGNS * options.seed, DESIGNS * (options.seed + 1)):
        rng = np.random.default_rng(seed)
        F = rng.standard_normal((rng.choice([1, 3, 12, 30]), 12))
        G = rng.standard_normal((rng.choice([13, 24]), 12))
        problems.append({"Q": F.T @ F, "C": G.T @ G, "k": rng.integers(2, 11)})
    optima = [best_value(**given) for given in problems]
    return _optima(problems, optima, round(0.95 * DESIGNS))


def _pitprops(options):
    Q = np.loadtxt(DATA / "pitprops.csv", delimiter=",", skiprows=1)
    known = json.loads((DATA / "pitprops_best.json").read_text())
    problems = [{"Q": Q, "k": best["K"]} for best in known]
    return _optima(problems, [best["variance"] for best in known], 13)


def _colon():
    X = np.loadtxt(DATA / "colon.csv", delimiter=",", skiprows=1)[:, :-1]
    return (X - X.mean(axis=0)) / X.std(axis=0)


def _path(name, options):
    F = _colon() / np.sqrt(62)
    levels = {
        "lam": np.linspace(0, dc.eigen.lam_max(factor=F), 50),
        "tau": np.linspace(*dc.eigen.tau_range(factor=F), 50),
        "k": np.arange(1, 51) * 4,
    }[name]
    work = partial(dc.sparse_eigen_path, factor=F, **{name: levels})
    time, path = timed(work, budget=3)
    counts = path.nonzeros
    found = f"{counts[counts > 0].min()} to {counts.max()} nonzeros"
    found += ", or 0" * (0 in counts)
    return time, path, found, target("under 2 s", time=time < 2)


def _wide(level, options):
    rng = np.random.default_rng(options.seed)
    X = rng.standard_normal((62, 20_000))
    X[:, :50] += 2 * rng.standard_normal((62, 1))
    time, result = timed(partial(dc.sparse_eigen, factor=X / np.sqrt(62), **level))
    return time, [result], f"{len(result.support)} nonzeros", ""


def _peer(alpha, options):
    from sklearn.decomposition import SparsePCA

    X = _colon()
    # The faster of its two methods sets the time, and the better one the variance.
    runs = [
        timed(SparsePCA(1, alpha=alpha, method=method, random_state=0).fit, X)
        for method in ("lars", "cd")
    ]
    peer_time = min(time for time, _ in runs)
    v = max((fit.components_[0] for _, fit in runs), key=lambda v: np.var(X @ v))
    k, variance = np.count_nonzero(v), np.var(X @ v)
    time, result = timed(partial(dc.sparse_eigen, factor=X / np.sqrt(62), k=k))
    found = (
        f"{k} nonzeros; variance {result.value:.2f} against {variance:.2f}; "
        f"{ratio(peer_time / time)} as fast as its {duration(peer_time)}"
    )
    goal = target(
        "2x, no less variance",
        time=2 * time <= peer_time,
        variance=result.value >= variance,
    )
    return time, [result], found, goal
