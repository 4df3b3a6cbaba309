"""docs/public.md lists what is public, the manual describes all of it, and old paths still work."""

import ast
import importlib
import inspect
import re
import runpy
from collections import defaultdict

import pytest
from support import ROOT, run_python

import tvmfront as tv
from tvmfront import _moved

DOCS = ROOT / "docs"
# A module, some of its names, and the page that describes them.
ROWS = re.findall(
    r"^\| `([\w.]+)` \| `([\w ]+)` \|(?: \[.*\]\((.*)\) \|)?$",
    (DOCS / "public.md").read_text(),
    re.MULTILINE,
)
PUBLIC = defaultdict(list)
for module, names, _ in ROWS:
    PUBLIC[module] += names.split()
DESCRIBED = [(module, name, page) for module, names, page in ROWS if page for name in names.split()]


def python_in(page):
    return "".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))


def spans_in(page):
    return re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL))


def is_described(name, owner, pages):
    """As code: after its `owner`, or alone, or in a list of names. Prose does not count."""
    alone = re.compile(rf"(\.?\w+(\([^()]*\))?\s+)*\.?{name}(\(.*\))?(\s+\.?\w+(\([^()]*\))?)*")
    owned = re.compile(rf"{owner}\.{name}\b")
    return any(
        owned.search(python_in(page)) or any(owned.search(x) or alone.fullmatch(x) for x in spans)
        for page in pages
        for spans in [spans_in(page)]
    )


def test_the_page_lists_exactly_what_modules_export():
    files = {*ROOT.glob("tvmfront/**/*.py"), *ROOT.glob("tvmfront/schedules/*.py")}
    exporting = [x for x in files if re.search(r"^__all__\b", x.read_text(), re.MULTILINE)]
    exporting.remove(ROOT / "tvmfront/classic/functions.py")  # It lists part of `te` and `tir`.
    paths = (x.relative_to(ROOT).with_suffix("").as_posix() for x in exporting)
    modules = [path.removesuffix("/__init__").replace("/", ".") for path in paths]
    real = {name: sorted(importlib.import_module(name).__all__) for name in modules}
    assert {module: sorted(names) for module, names in PUBLIC.items()} == real


def test_every_public_name_is_in_the_manual():
    def is_missing(module, name, page):
        owner = "(tv|tvmfront)" if module == "tvmfront" else module.rpartition(".")[2]
        return not is_described(name, rf"\b{owner}", [DOCS / page])

    assert [each for each in DESCRIBED if is_missing(*each)] == []
    # There, one is a word of the prose, and the other a method.
    assert is_missing("tvmfront", "loops", "extending.md")
    assert is_missing("tvmfront", "split", "extending.md")


def test_every_method_of_a_public_class_is_in_the_manual():
    pages = {DOCS / page for _, _, page in DESCRIBED} | {DOCS / "directives.md", DOCS / "numpy.md"}
    classes = [getattr(importlib.import_module(m), x) for m, x, _ in DESCRIBED if "lower" not in m]
    missing = [
        f"{kind.__name__}.{name}"
        for kind in filter(inspect.isclass, classes)
        for name in {*dir(kind)} - {*dir(tuple), *dir(Exception)}
        if name[0] != "_" and not is_described(name, r"(?<!\btv)(?<!\bnp)", pages)
    ]
    assert missing == []


def private_uses(code):
    modules, nodes = {}, list(ast.walk(ast.parse(code)))
    for node in nodes:
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            path = f"{node.module}.{alias.name}" if hasattr(node, "module") else alias.name
            modules[alias.asname or alias.name] = path
    attributes = [x for x in nodes if isinstance(x, ast.Attribute)]
    used = {*modules.values()}
    used |= {f"{modules.get(ast.unparse(x.value))}.{x.attr}" for x in attributes}
    listed = {*PUBLIC, *(f"{module}.{x}" for module, names in PUBLIC.items() for x in names)}
    hidden = {x.attr for x in attributes if x.attr[0] == "_" and x.attr != "_replace"}
    return {x for x in used - listed if x.startswith("tvmfront")} | hidden


def test_the_page_on_extending_uses_only_what_is_public():
    assert private_uses(python_in(DOCS / "extending.md")) == set()
    assert "tvmfront.scheduling.plan.Plan" in private_uses(FIRST_PASS.read_text())


# The code of the first release's page on extending, as it was written.
FIRST_PASS = ROOT / "tests/data/extending-v1.txt"
# Every other import in the first release's manual and examples.
FIRST_IMPORTS = """
import tvmfront.classic as tvm
from tvmfront.classic import te
from tvmfront import threads, tile
from tvmfront.threads import barrier, block_dim, block_idx, grid_dim, thread_idx
import tvmfront.schedules
"""


def test_the_first_releases_pass_still_runs():
    names = runpy.run_path(str(FIRST_PASS))
    assert [loop.kind for loop in names["loops"]].count("unroll") == 1


def test_the_first_releases_imports_work_in_a_new_process():
    imports = re.findall(r"^from .*\n", FIRST_PASS.read_text(), re.MULTILINE)
    assert run_python("".join(imports) + FIRST_IMPORTS + "print(Plan.__name__)") == "Plan\n"


@pytest.mark.parametrize(("old", "new"), _moved.MOVED.items())
def test_an_old_path_is_the_same_module_as_its_new_one(old, new):
    assert importlib.import_module(f"{tv.__name__}.{old}") is importlib.import_module(
        f"{tv.__name__}.{new}"
    )
