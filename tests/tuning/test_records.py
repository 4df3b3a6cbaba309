"""Records open whole, merge, choose the schedule by size, and make a report."""

import dataclasses
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from support import ROOT, N, device_named, matmul, vector, whole_numbers

import tvmfront as tv
from tvmfront.ast.signature import Signature
from tvmfront.commands.cli import main
from tvmfront.records import files, keys, trials, winners

STORED = ROOT / "tests/data/matmul-records-v1.jsonl"
TEXT = STORED.read_bytes()


def saved(tmp_path, text):
    (path := tmp_path / "records.jsonl").write_bytes(text)
    return path


def winner(s, inputs, place, **fields):
    key = keys.program_key(Signature(s.outputs, inputs))
    usual = {"name": "x", "program": key, "device": keys.device_key(place), "at": trials.now()}
    usual |= {"id": keys.schedule_key(s.to_json()), "knobs": {}, "status": "best"}
    return tv.Trial(**usual | {"seconds": 1, "speedup": 1, "schedule": s.to_json()} | fields)


def test_features_that_the_first_release_lacked_are_not_in_the_key():
    old = tv.Target(arch="x86_64", features={"avx2", "avx512f", "avx512vnni"})
    added = {"avxvnni", "avx512bf16", "amx-tile", "amx-int8", "amx-bf16"}
    new = dataclasses.replace(old, features=old.features | added)
    assert keys.device_key(new) == keys.device_key(old)
    assert keys.device_key(new)["features"] == ["avx2", "avx512f", "avx512vnni"]


def test_version_1_is_found_and_replayed(tmp_path):
    A, B, C = matmul()
    here = [
        dataclasses.replace(x, device=keys.device_key(tv.Target.host())) for x in files.read(STORED)
    ]
    files.append(path := tmp_path / "records.jsonl", here)
    variants = winners.best_variants(path, Signature([C], [A, B]), tv.Target.host())
    assert {x.steps for x in variants} == {x.schedule for x in here[-2:]}
    a = whole_numbers((37, 37))
    assert (tv.build(C, [A, B], records=path)(a, a) == a @ a).all()
    assert "".join(map(trials.to_line, files.read(STORED))).encode() == TEXT


@pytest.mark.parametrize(
    "text",
    [
        TEXT.replace(b"\n", b"\r\n"),
        b"\xef\xbb\xbf" + TEXT.replace(b"\n", b"\n\xef\xbb\xbf"),
        b"\n" + TEXT.replace(b"\n", b"\n \n\n"),
        TEXT.rstrip(),
        TEXT + TEXT[:5],
        TEXT + TEXT[:200],
        TEXT + TEXT[:200] + bytes(99),
    ],
    ids=["CRLF", "marks", "blank lines", "no last newline", "torn early", "torn", "zeros"],
)
def test_harmless_damage_loads_and_can_be_appended_to(text, tmp_path):
    path, wanted = saved(tmp_path, text), files.read(STORED)
    assert files.read(path) == wanted
    files.append(path, wanted[:1])
    assert files.read(path) == [*wanted, wanted[0]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (b"<<<<<<< HEAD", "not valid JSON"),
        (TEXT[:200], "not valid JSON"),
        (b'{"format', "Unterminated string starting at column 2"),
        (b"{\n}", "Each line must hold one whole record"),
        (b"\xff\xfe", "not UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        (b"[]", "not a tuning record"),
        ({"version": 2}, "needs a newer tvmfront"),
        ({"speedup": "2"}, '"speedup" must be a positive number'),
        ({"speedup": float("nan")}, '"speedup" must be a positive number'),
        ({"sizes": {"M": 1.5}}, '"sizes" must be'),
        ({"status": "good"}, '"status" must be one of'),
        ({"at": "yesterday"}, '"at" must be'),
        ({"schedule": ...}, 'it has no "schedule"'),
        ({"schedule": {"format": "x"}}, "this JSON is not a schedule"),
    ],
    ids=lambda x: str(x)[:24],
)
def test_other_damage_is_named_by_line(change, message, tmp_path):
    first = TEXT.splitlines()[0]
    if isinstance(change, dict):
        fields = {k: v for k, v in (json.loads(first) | change).items() if v is not ...}
        change = json.dumps(fields).encode()
    path, (A, B, C) = saved(tmp_path, b"\n".join([first, b"", change, first])), matmul()
    with pytest.raises(tv.TuningError, match=f"records.jsonl, line 3: .*{message}"):
        tv.build(C, [A, B], records=path)


def test_several_processes_append_at_once(tmp_path):
    code = "import sys; from tvmfront.records.files import *; x = read(sys.argv[1])\n"
    code += "for _ in range(50): append(sys.argv[2], x)"
    path = tmp_path / "records.jsonl"
    processes = [subprocess.Popen([sys.executable, "-c", code, STORED, path]) for _ in range(3)]
    assert [each.wait() for each in processes] == [0, 0, 0]
    assert files.read(path) == files.read(STORED) * 150


def test_the_winner_does_not_depend_on_the_order_of_lines():
    A = vector()
    s, host = tv.Schedule(A + 1), tv.Target.host()
    lucky = winner(s, [A], host, sizes={}, id="lucky", speedup=3)
    later = winner(s, [A], host, sizes={}, id="later", speedup=2, beat=("lucky",))
    other = winner(s, [A], host, sizes={}, id="other", speedup=1.5)
    for order in [lucky, later, other], [other, later, lucky, later]:
        assert winners.unbeaten(order) == [later, other]


@pytest.mark.parametrize("name", ["cpu", "opencl"])
def test_one_kernel_runs_the_schedule_of_the_nearest_sample(name, tmp_path):
    A, k, place = vector(), tv.reduce_axis(N), device_named(name)
    total = tv.compute((), lambda: tv.sum(A[k], axis=k), name="total")
    in_order, in_parts = tv.Schedule(total), tv.Schedule(total)
    in_parts.rfactor(total, in_parts[total].split(k, 2)[1])
    samples = {10: in_order, 1000: in_parts, 100_000: in_order}
    path = tmp_path / "records.jsonl"
    files.append(path, [winner(s, [A], place, sizes={"N": n}) for n, s in samples.items()])
    kernel, sums = tv.build(total, [A], place, records=path), {}
    for n, sample in {4: 10, 90: 10, 120: 1000, 9000: 1000, 11_000: 100_000}.items():
        # The order of the terms shows in the sum.
        x = np.float32([1e9, 1, -1e9, *[0] * (n - 3)])
        sums[sample] = kernel(x)
        assert sums[sample] == tv.build(samples[sample], [A], place)(x)
    assert sums[10] != sums[1000] or name != "cpu"


def test_records_of_other_devices_and_programs_are_not_used(tmp_path):
    A, B, C = matmul()
    path = saved(tmp_path, TEXT.replace(b'"threads": ', b'"threads": 99'))
    with pytest.warns(UserWarning, match="only on .* 99"):
        assert tv.build(C, [A, B], records=path)([[2]], [[3]]) == 6
    with pytest.raises(tv.TuningError, match="cannot read the records"):
        tv.build(C, [A, B], records=tmp_path / "missing")
    with pytest.raises(tv.BuildError, match="would replace the schedule"):
        tv.build(tv.Schedule(C), [A, B], records=path)


@pytest.mark.slow
def test_the_report_in_a_browser(tmp_path):
    name, found = '<img src=x onerror="document.title=1">é', files.read(STORED)
    bad = {"status": "wrong", "seconds": None, "speedup": None, "error": name, "id": "bad"}
    failure = dataclasses.replace(found[0], knobs={name: name}, **bad)
    files.append(path := tmp_path / "records.jsonl", [*found, failure])
    files.append(path, [dataclasses.replace(failure, name=name, program="other")])
    assert main(["report", str(path), "-o", str(path)]) == 1 and main(["report", str(path)]) == 0
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium") or "chromium")
        page, requests = browser.new_page(viewport={"width": 400, "height": 800}), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.with_suffix(".html").as_uri())
        assert requests == [page.url] and page.title() == "tvmfront tuning report"
        assert page.locator("circle").count() == len(found) + 2 and not page.locator("img").count()
        assert page.locator("path.leader").first.bounding_box()["width"] > 200
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        assert name in page.locator("table").first.inner_text()
        source, names = page.locator("pre").first.inner_text(), {}
    exec(source, names)
    names["schedule"](s := tv.Schedule(matmul()[2]))
    assert s.to_json() in {x.schedule for x in found[-2:]}
