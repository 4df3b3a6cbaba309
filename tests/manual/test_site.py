"""Each public name has an example that runs, and the manual builds as a searchable site."""

import doctest
import importlib
import inspect
import re
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from support import ROOT

REFERENCE = runpy.run_path(str(ROOT / "docs/api/reference.py"))
SECTIONS = {page: REFERENCE["sections"](page.read_text()) for page in REFERENCE["PAGES"]}


def test_each_public_name_has_one_example_that_uses_it():
    public = []
    for short, name in REFERENCE["MODULES"].items():
        module = importlib.import_module(name)
        public += [
            f"{short}.{x}" for x in module.__all__ if not inspect.ismodule(getattr(module, x))
        ]
    used = [
        name
        for sections in SECTIONS.values()
        for names, example in sections
        for name in names
        if re.search(rf"\b{name}\b", example)
    ]
    assert set(public) - set(used) == set(), "add a section to a page in docs/api"
    assert len(used) == len(public)


@pytest.mark.slow
@pytest.mark.parametrize("page", SECTIONS, ids=lambda page: page.stem)
def test_the_examples_print_what_they_show(page, tmp_path, monkeypatch, own_cores):
    monkeypatch.chdir(tmp_path)
    runner, report = doctest.DocTestRunner(verbose=False, optionflags=REFERENCE["OPTIONS"]), []
    for names, example in SECTIONS[page]:
        with np.printoptions():
            exec(REFERENCE["PREAMBLE"], given := {"__name__": "__main__"})
            test = doctest.DocTestParser().get_doctest(example, given, names[0], str(page), 0)
            assert any(each.want for each in test.examples)
            runner.run(test, out=report.append)
    assert not report, "".join(report)


@pytest.mark.slow
def test_the_site_can_be_read_and_searched_with_no_network(tmp_path):
    site = tmp_path / "site"
    subprocess.run([sys.executable, "-m", "sphinx", "-qc", "docs", ".", site], cwd=ROOT, check=True)
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium") or "chromium")
        page, requests = browser.new_page(viewport={"width": 1300, "height": 900}), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((site / "index.html").as_uri())
        page.locator(".sidebar-tree").get_by_text("Lesson 1:").first.click()
        assert "tv.placeholder" in page.locator("article pre").first.inner_text()
        page.fill(".sidebar-search", "arctan2")
        page.press(".sidebar-search", "Enter")
        page.get_by_role("link", name="tvmfront.arctan2").click()
        entry = page.locator("dl:has(:target)")
        assert "The angle of the point" in entry.inner_text()
        assert "1.5708" in entry.locator("+ div").inner_text()
        assert all(url.startswith("file:") for url in requests)
