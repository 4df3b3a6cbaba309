"""Notebooks display schedules and kernels, and editors complete names."""

from xml.etree import ElementTree

import jedi
import pytest
from support import ROOT, N, device_named

import tvmfront as tv
from tvmfront.building.builder import BuiltKernel
from tvmfront.scheduling.variants import Variant

pytestmark = pytest.mark.slow

MARKUP = "<b>&amp;</pre>"


def displayed(thing):
    """The heading, and each section's text by its title."""
    root = ElementTree.fromstring(thing._repr_html_().replace("<details open>", "<details>"))
    assert {element.tag for element in root.iter()} == {"div", "code", "details", "summary", "pre"}
    return root[0].text, {title.text: text.text for title, text in root[1:]}


def doubling():
    A = tv.placeholder((N,), name=f"A{MARKUP}")
    B = tv.compute((N,), lambda i: A[i] * 2, name=f"B{MARKUP}")
    return tv.Schedule(B), A, B


def test_a_schedule_shows_its_loops_and_directives():
    s, _, B = doubling()
    s[B].split("i", 4)
    heading, sections = displayed(s)
    assert B.name in heading
    assert sections == {"Loops": str(s), "Directives": s.to_python()}


def test_an_illegal_schedule_shows_its_error():
    s, _, B = doubling()
    s[B].unroll("i")
    assert displayed(s)[1]["Loops"].startswith(f"ScheduleError: cannot unroll i of {B.name}")


@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_a_kernel_shows_the_loops_it_was_built_from_and_its_source(target):
    s, A, B = doubling()
    kernel, loops = tv.build(s, [A], device_named(target), name=MARKUP), s.to_text(target)
    s[B].split("i", 4)
    heading, sections = displayed(kernel)
    assert heading.startswith(MARKUP) and A.name in heading
    assert sections == {"Loops": loops, "Source": kernel.source()}


def test_a_kernel_with_several_schedules_shows_each():
    s, A, B = doubling()
    other = tv.Schedule(B)
    other[B].vectorize("i")
    variants = [Variant(s, [(4,)]), Variant(other, [(4096,)])]
    kernel = BuiltKernel(tv.build(s, [A])._recipe._replace(variants=variants), tv.Target.host())
    _, sections = displayed(kernel)
    assert [sections["Loops, 1 of 2"], sections["Loops, 2 of 2"]] == [str(s), str(other)]


def test_a_loaded_kernel_shows_its_signature(tmp_path):
    s, A, _ = doubling()
    tv.export({"double": (s, [A])}, tmp_path / "libdouble.so")
    heading, sections = displayed(tv.load(tmp_path / "libdouble.so"))
    assert heading.startswith("double(") and list(sections) == ["Source"]


SCRIPT = """
import tvmfront as tv
A = tv.placeholder((4,))
C = tv.compute((4,), lambda i: A[i])
s = tv.Schedule(C)
"""


def public(kind):
    return {name for name in vars(kind) if not name.startswith("_")}


COMPLETIONS = {
    "tv.": set(tv.__all__),
    "tv.schedules.": set(tv.schedules.__all__),
    "s.": public(tv.Schedule),
    "s[C].": public(tv.Stage),
    "C.": {"shape", "dtype", "astype"},
    "tv.build(s, [A]).": public(tv.Kernel),
}


@pytest.mark.parametrize("typed", COMPLETIONS)
def test_an_editor_completes(typed, tmp_path, monkeypatch):
    monkeypatch.setattr(jedi.settings, "cache_directory", str(tmp_path))
    script = jedi.Script(SCRIPT + typed, project=jedi.Project(ROOT))
    assert COMPLETIONS[typed] <= {completion.name for completion in script.complete()}
