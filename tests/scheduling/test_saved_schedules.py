"""A schedule saves, replays and prints as Python; a damaged file says where."""

import json
import random
from collections import Counter

import pytest
from fuzz.directives import random_schedule
from fuzz.programs import random_program
from support import ROOT, matmul
from test_directives import check_matmul, packed_matmul

import tvmfront as tv

VERSION_1 = ROOT / "tests/data/matmul-schedule-v1.json"


def test_version_1_opens_and_is_what_we_write():
    A, B, C = matmul()
    s = tv.Schedule.load(C, VERSION_1)
    assert s.to_json() == packed_matmul()[0].to_json() == VERSION_1.read_text()
    check_matmul(s, A, B)


@pytest.mark.parametrize("seed", range(40))
def test_json_and_python_give_the_same_loops(seed):
    rng = random.Random(seed)
    outputs = random_program(rng, 3).outputs
    s = random_schedule(outputs, tv.Target.host(), rng, 10, Counter(), Counter())
    namespace, from_python = {}, tv.Schedule(outputs)
    exec(s.to_python(), namespace)
    namespace["schedule"](from_python)
    assert str(tv.Schedule.from_json(outputs, s.to_json())) == str(from_python) == str(s)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(tmp_path, encoding):
    (tmp_path / "s.json").write_text(VERSION_1.read_text(), encoding, newline="\r\n")
    s = tv.Schedule.load(matmul()[2], tmp_path / "s.json")
    s.save(tmp_path / "s.json")
    assert (tmp_path / "s.json").read_text() == VERSION_1.read_text()


@pytest.mark.parametrize(
    "old, new, message",
    [
        ('"version": 1', '"version": 2', "version 2.*newer tvmfront"),
        ("tvmfront.schedule", "other", "not a schedule"),
        ('"steps": [', '"steps": [[', "not valid JSON.*line"),
        ('"do": "unroll"', '"do": "__init__"', "step 6: '__init__' is not a directive"),
        ('"do": "unroll"', '"do": "unroll", "do": "parallel"', "appears twice"),
        ('["k", 256]', '["k", "256"]', r"step 3: split takes \(a name, an integer\)"),
        ('["k", 256]', '["z", 256]', "step 3, .*'z' is not a loop of C"),
        ("i0 // 6", "__import__('os').abort()", "step 11, .*may use its indices"),
        ("i0 // 6", "i0 ** 9", "step 11, .*may use its indices"),
    ],
)
def test_damage_is_named(old, new, message):
    with pytest.raises(tv.ScheduleError, match=message):
        tv.Schedule.from_json(matmul()[2], VERSION_1.read_text().replace(old, new))


def test_a_failed_save_or_load_is_a_schedule_error(tmp_path):
    C = matmul()[2]
    with pytest.raises(tv.ScheduleError, match="cannot read"):
        tv.Schedule.load(C, tmp_path / "missing.json")
    with pytest.raises(tv.ScheduleError, match="cannot save"):
        tv.Schedule(C).save(tmp_path)
    assert json.loads(tv.Schedule(C).to_json())["steps"] == []
