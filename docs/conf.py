"""Sphinx's settings for `make docs`. The site's menu follows the lists in docs/README.md."""

import ast
import re
import shutil
import sys
from pathlib import Path
from typing import Any

import tvmfront

DOCS = Path(__file__).parent
sys.path.insert(0, str(DOCS / "api"))
import reference  # noqa: E402

project = html_title = "tvmfront"
release = tvmfront.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme = "furo"
html_copy_source = html_show_copyright = False
root_doc = "README"
source_suffix = {".md": "markdown", ".py": "markdown", ".txt": "restructuredtext"}
include_patterns = ["README.md", "docs/**.md", "docs/lessons/**.py", "docs/api/*.txt"]
exclude_patterns = [".*", "build"]
myst_heading_anchors = 4
smartquotes = False
default_role = "code"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
toc_object_entries_show_parents = "hide"

_LINK = re.compile(r"\]\((?!\.\.)([\w/.-]+\.(?:md|py))\)")


def _menu(paths: list[str], caption: str = "") -> str:
    options = [":hidden:", *[f":caption: {caption}"] * bool(caption)]
    return "\n".join(["", "", "```{toctree}", *options, "", *paths, "```", ""]) if paths else ""


def _whole_menu() -> str:
    first, *others = (DOCS / "README.md").read_text().split("\n## ")
    menus, seen = [], set()
    for section in ["\n](README.md)" + first, *others]:
        paths = [x for x in dict.fromkeys(_LINK.findall(section)) if x not in seen]
        seen.update(paths)
        menus.append(_menu([f"docs/{x}" for x in paths], section.partition("\n")[0]))
    return "".join([*menus, _menu([f"docs/api/{x.name}" for x in reference.PAGES], "API")])


def _lesson(code: str) -> str:
    module = ast.parse(code)
    title, _, opening = (ast.get_docstring(module) or "").partition("\n")
    rest = "\n".join(code.splitlines()[module.body[0].end_lineno :]).strip()
    return f"# {title.rstrip('.')}\n{opening}\n\n````python\n{rest}\n````\n"


def _as_page(app: Any, name: str, source: list[str]) -> None:
    if name == root_doc:
        source[0] += _whole_menu()
    elif name.startswith("docs/api/"):
        source[0] = reference.as_rst(source[0])
    elif name.startswith("docs/lessons/"):
        source[0] = _lesson(source[0])
    elif name != "docs/README":  # A page may have a folder of lessons of its own.
        source[0] += _menu([x for x in _LINK.findall(source[0]) if x.count("/") > 1])


def _signature(
    app: Any, kind: str, name: str, item: Any, options: Any, given: str | None, result: Any
) -> tuple[str, None] | None:
    """Users make instances of only these classes themselves."""
    is_made = name.rpartition(".")[2] in ("Schedule", "Streams", "Target")
    return ("", None) if kind == "class" and given and not is_made else None


def _front_page(app: Any, error: Exception | None) -> None:
    if error is None:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app: Any) -> None:
    app.connect("source-read", _as_page)
    app.connect("autodoc-process-signature", _signature)
    app.connect("build-finished", _front_page)
