"""The manual's examples run as they are written."""

import re

import pytest

from tests.optional import nnx_or_skip
from tests.reference import ROOT, run_python

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PROGRAMS = {
    page.name: "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    for page in PAGES
}


@pytest.mark.parametrize("page", [name for name, program in PROGRAMS.items() if program])
def test_examples_run(page):
    if "flax" in PROGRAMS[page]:
        nnx_or_skip()
    if "jraph" in PROGRAMS[page]:
        pytest.importorskip("jraph")
    done = run_python("-c", PROGRAMS[page], check=False)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
