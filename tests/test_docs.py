"""The manual's examples run, its links lead somewhere, and its reference is complete."""

import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

import cykrr
from cykrr.kernels.base import Function
from cykrr.kernels.catalog import BY_NAME
from cykrr.kernels.interface import NEEDS_DEFINITE

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def read(page):
    return page.read_text(encoding="utf-8")


def prose(page):
    return BLOCK.sub("", read(page))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in read(page)], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    script = ModuleType("example")
    monkeypatch.setitem(sys.modules, script.__name__, script)  # for pickle
    text = read(page)
    for block in BLOCK.finditer(text):
        if block[1] == "python":
            padding = "\n" * text.count("\n", 0, block.start(2))  # keeps the page's line numbers
            exec(compile(padding + block[2], page, "exec"), vars(script))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_lead_somewhere(page):
    def works(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\(([^):\s]+)\)", prose(page))
    assert [link for link in links if not works(link)] == []


def test_the_reference_names_everything_public():
    model = cykrr.KRRModel()
    names = {name for name in [*cykrr.__all__, *dir(model)] if not name.startswith("_")}
    quoted = " ".join(re.findall(r"`[^`]+`", prose(ROOT / "docs/api.md")))
    assert names - set(re.findall(r"\w+", quoted)) == set()


def test_the_reference_lists_every_refused_feature():
    section = read(ROOT / "docs/api.md").split("## Refused combinations")[1].split("\n## ")[0]
    names = {name for kind in (*BY_NAME.values(), Function) for name in kind._refusals}
    names = {name.removesuffix("_sparse") for name in (*names, *NEEDS_DEFINITE)}
    assert [name for name in names if f"`{name}`" not in section] == []
