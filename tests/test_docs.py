"""The manual's examples run as they are written, and it keeps up with the source."""

import dataclasses
import importlib
import inspect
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


def test_the_architecture_names_real_files():
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    names = re.findall(r"`([\w/]+\.(?:py|h|cc|cuh?))`", page)
    folders = [ROOT, ROOT / "jax_sparsered", ROOT / "cpp/sparsered", ROOT / "cpp/sparsered/cuda"]
    assert names
    assert [name for name in names if not any((f / name).exists() for f in folders)] == []


def public_members(cls):
    """Inherited ones too, unless they are Flax's or serve only to make a pytree."""
    own = [base for base in cls.__mro__ if base.__module__.startswith("jax_sparsered")]
    names = {name for base in own for name in vars(base)}
    if dataclasses.is_dataclass(cls):
        names |= {field.name for field in dataclasses.fields(cls)}
    operators = names & {"__call__", "__matmul__", "__rmatmul__"}
    return operators | {name for name in names if not name.startswith(("_", "tree_"))}


def test_the_reference_has_every_public_name(tmp_path):
    pytest.importorskip("mkdocstrings")
    pytest.importorskip("flax.nnx")
    run_python("-m", "mkdocs", "build", "--site-dir", tmp_path)
    site = "".join(page.read_text("utf-8") for page in tmp_path.glob("api*/index.html"))

    public = set()
    for module in map(importlib.import_module, ["jax_sparsered", "jax_sparsered.nn"]):
        for name in module.__all__:
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            members = public_members(value) if inspect.isclass(value) else ()
            public |= {path, *(f"{path}.{member}" for member in members)}
    assert public - set(re.findall(r'id="([^"]+)"', site)) == set()
