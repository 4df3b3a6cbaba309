"""The README, the manual and the examples run, and so does the package once installed."""

import doctest
import linecache
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from unicodedata import normalize

import pytest
from huggingface_hub.errors import LocalEntryNotFoundError
from support import ROOT

from tvmfront.base import limits
from tvmfront.directives import steps
from tvmfront.records import trials
from tvmfront.runtime import metadata

pytestmark = pytest.mark.slow

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
LESSONS = sorted(ROOT.glob("docs/lessons/*.py"))
# A block of text straight after a block of Python is what that prints.
SNIPPET = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)


def relative(path):
    return str(path.relative_to(ROOT))


def snippets(page):
    """Each one's code, moved down to the line that it has on the page, and its output if shown."""
    text = page.read_text()
    return [("\n" * text.count("\n", 0, x.start(1)) + x[1], x[2]) for x in SNIPPET.finditer(text)]


def assert_printed(printed, shown):
    """In what is shown, `...` stands for any text, except as the first argument of a reduction."""
    printed, shown = (text.replace("(..., ", "(…, ") for text in (printed, shown))
    if not doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS):
        assert printed == shown


@pytest.mark.parametrize("page", [x for x in PAGES if snippets(x)], ids=relative)
def test_snippets(page, tmp_path, monkeypatch, capsys, own_cores):
    monkeypatch.chdir(tmp_path)
    assert any("assert " in code or shown for code, shown in snippets(page))
    names, lines = {"__name__": "__main__"}, []
    # `inspect.getsource` must find the code without the prose around it.
    monkeypatch.setitem(linecache.cache, str(page), (0, None, lines, str(page)))
    for code, shown in snippets(page):
        lines += code.splitlines(keepends=True)[len(lines) :]
        exec(compile(code, page, "exec"), names)
        printed = capsys.readouterr().out
        if shown is not None:
            assert_printed(printed, shown)


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.name)
def test_lessons(lesson, tmp_path, monkeypatch, capsys, own_cores):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(lesson), run_name="__main__")
    shown = "".join(re.findall(r"^ *# \| ?(.*\n)", lesson.read_text(), re.MULTILINE))
    assert "for " in shown
    assert_printed(capsys.readouterr().out, shown)


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_examples(example, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    try:
        runpy.run_path(str(example), run_name="__main__")
    except LocalEntryNotFoundError:
        pytest.skip("its model cannot be downloaded")
    assert "matches NumPy" in capsys.readouterr().out


def test_every_directive_has_its_loops_shown():
    sections = (ROOT / "docs/directives.md").read_text().split("\n## ")
    shown = {text.split()[0] for text in sections if "# before" in text and "# after" in text}
    elsewhere = {"tensorize", "pipeline", "use_instruction", steps.FIX}
    assert {*steps._OF_STAGE, *steps._OF_SCHEDULE} - shown <= elsewhere


def test_the_stated_limits_and_versions_are_the_real_ones():
    page = (ROOT / "docs/limits.md").read_text()
    stated = {}
    for number, power, name in re.findall(
        r"\| ([0-9,]*[0-9])([⁰¹²³⁴-⁹]*)[^|]*\| `(MAX_\w+)`", page
    ):
        stated[name] = int(number.replace(",", "")) ** int(normalize("NFKC", power) or 1)
    assert stated == {name: value for name, value in vars(limits).items() if name.isupper()}

    versions = {steps.FORMAT: steps.VERSION, trials.FORMAT: trials.VERSION}
    versions["tvmfront library"] = metadata.FORMAT
    for mark, version in versions.items():
        assert re.search(rf"{mark}[^|]*\| {version} \|", page)


def links(page):
    """Each one's file and heading."""
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose)
    return [((page.parent / (path or page.name)).resolve(), heading) for path, heading in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


@pytest.mark.parametrize("page", [x for x in PAGES if links(x)], ids=relative)
def test_links_lead_somewhere(page):
    for path, heading in links(page):
        assert path.exists() and (not heading or heading in anchors(path)), (path, heading)


def test_the_source_files_that_pages_name_exist():
    folders = "tvmfront", "schedules", "native", "tests", "benchmarks", "examples", "docs"
    paths = [*ROOT.glob("*"), *(path for name in folders for path in (ROOT / name).rglob("*"))]
    real = [path.as_posix() + "/" * path.is_dir() for path in paths]
    path = re.compile(r"`((?:[a-z_/]+/)?[a-z_]+\.(?:py|pxi)|native/[a-z_/]+\.[ch]|[a-z_/]*[a-z]/)`")
    named = {(page.name, x) for page in PAGES for x in path.findall(page.read_text())}
    missing = {x for _, x in named if not any(each.endswith(f"/{x}") for each in real)}
    assert len(named) > 20 and {each for each in named if each[1] in missing - {"build/"}} == set()


def test_the_index_lists_every_page_and_lesson():
    index = ROOT / "docs/README.md"
    listed = {index.resolve(), *(path for path, _ in links(index))}
    assert [path for path in (*PAGES, *LESSONS) if path.resolve() not in listed] == []


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_the_readme_runs_from_an_installed_package(route, tmp_path):
    def run(*command, cwd=tmp_path):
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    source, site = tmp_path / "source", tmp_path / "site"
    ignored = shutil.ignore_patterns(".*", "build", "dist", "*.so", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, source, symlinks=True, ignore=ignored)
    if route == "wheel":  # By way of the source distribution.
        run(sys.executable, "-m", "build", "--outdir", tmp_path, source)
        (package,) = tmp_path.glob("*.whl")
    else:
        author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        for command in ["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Test"]:
            run("git", *command, cwd=source)
        package = f"git+file://{source}"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, package)
    shutil.rmtree(source)
    assert {path.name.partition("-")[0] for path in site.iterdir()} == {"tvmfront", "bin"}
    assert [path.name for path in (site / "bin").iterdir()] == ["tvmfront"]
    for name in "codegen/helpers.glsl", "py.typed", "_native.pyi":
        assert (site / "tvmfront" / name).exists()

    # -S keeps the checkout's editable install out; the dependencies are added by path.
    paths = [str(site), sysconfig.get_path("purelib")]
    python = "env", f"PYTHONPATH={':'.join(paths)}", sys.executable, "-S"
    if route == "wheel":
        printed = run(*python, ROOT / "tests/manual/new_user.py", "vulkan")
        assert Path(printed.splitlines()[-1]).is_relative_to(site)
    # Exporting compiles the installed sources of the runtime, and Vulkan's header.
    code = """import tvmfront as tv
tv.export((tv.arange(3), []), "libk.so", "vulkan")
print(tv.load("libk.so")(), tv.__file__)"""
    assert run(*python, "-c", code).startswith(f"[0 1 2] {site}")
