"""The manual's code runs, and prints what the manual says it prints."""

import doctest
import importlib
import pkgutil
import re
from inspect import ismodule
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import dcmodel

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```output\n(.*?)^```)?", re.M | re.S)
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def read(page):
    return page.read_text("utf-8")


@pytest.fixture(autouse=True)
def _no_windows_or_files(monkeypatch, tmp_path):
    plt.switch_backend("Agg")
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(read(page))], ids=lambda p: p.name
)
def test_a_page_prints_what_it_shows(page, capsys):
    text, namespace = read(page), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        code, shown = block.groups()
        above = "\n" * text.count("\n", 0, block.start(1))  # for true line numbers
        exec(compile(above + code, str(page), "exec"), namespace)
        printed = capsys.readouterr().out
        if shown is not None:
            assert doctest.OutputChecker().check_output(shown, printed, FLAGS), printed


def test_the_docstrings_examples_hold():
    names = [
        found.name for found in pkgutil.walk_packages(dcmodel.__path__, "dcmodel.")
    ]
    outcomes = [
        doctest.testmod(importlib.import_module(name), optionflags=FLAGS)
        for name in ["dcmodel", *names]
    ]
    assert sum(outcome.attempted for outcome in outcomes) > 0
    assert sum(outcome.failed for outcome in outcomes) == 0


def test_the_readme_links_to_every_page_and_to_no_missing_file():
    links = re.findall(r"\]\((?!https?:)([^)#]+)", read(ROOT / "README.md"))
    targets = {ROOT / link for link in links}
    assert targets >= set(PAGES[1:])
    assert [target for target in targets if not target.exists()] == []


def test_the_navigation_lists_every_page():
    listed = re.findall(r'"([\w-]+\.md)"', read(ROOT / "zensical.toml"))
    assert sorted(listed) == [page.name for page in PAGES[1:]]


def test_the_reference_lists_every_public_name():
    listed = set()
    for name in re.findall(r"^::: (\S+)$", read(ROOT / "docs" / "api.md"), re.M):
        found = pkgutil.resolve_name(name)
        listed |= {name.split(".")[-1], *(dir(found) if ismodule(found) else ())}
    assert set(dcmodel.__all__) - listed == set()
