"""A MkDocs hook that makes pages of the README, the changelog and the example scripts.

Links are written to work in the repository, and are pointed at those pages here.
"""

import pathlib
import re

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = pathlib.Path(__file__).resolve().parents[2]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = {
        "index.md": (ROOT / "README.md").read_text("utf-8"),
        "CHANGELOG.md": (ROOT / "CHANGELOG.md").read_text("utf-8"),
    }
    for script in [*ROOT.glob("examples/**/*.py"), *ROOT.glob("examples/**/*.cu")]:
        name = script.relative_to(ROOT).as_posix()
        language = "python" if script.suffix == ".py" else "cpp"
        pages[f"{name}.md"] = f"# `{name}`\n\n```{language}\n{script.read_text('utf-8')}```\n"
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    markdown = re.sub(r"\]\((?:docs|\.\.)/", "](", markdown).replace("](README.md", "](index.md")
    return re.sub(r"\]\((examples/[^)]+)\)", r"](\1.md)", markdown)
