"""The README, the manual and the examples run, and so does the package once installed."""

import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import ROOT

import tvmfront as tv


def snippets(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if snippets(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets(page, tmp_path, monkeypatch, own_cores):
    monkeypatch.chdir(tmp_path)
    code = snippets(page)
    assert "assert " in code
    exec(compile(code, page, "exec"), {})


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_examples(example, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(example, run_name="__main__")
    assert "matches NumPy" in capsys.readouterr().out


def test_every_public_name_is_in_the_manual():
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    methods = [name for kind in (tv.Schedule, tv.Stage) for name in vars(kind) if name[0] != "_"]
    assert [n for n in (*tv.__all__, *methods) if not re.search(rf"\b{n}\b", manual)] == []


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
    assert (site / "tvmfront/codegen/helpers.glsl").exists()

    # -S keeps the checkout's editable install out; the dependencies are added by path.
    paths = [str(site), sysconfig.get_path("purelib")]
    code = f"import sys; sys.path[:0] = {paths}\n{snippets(ROOT / 'README.md')}\nprint(tv.__file__)"
    # Exporting compiles the installed sources of the runtime, and Vulkan's header.
    code += "\ntv.export((C, [A, B]), 'libk.so', 'vulkan'); assert tv.load('libk.so')(a, b).any()"
    assert Path(run(sys.executable, "-S", "-c", code).splitlines()[-1]).is_relative_to(site)
