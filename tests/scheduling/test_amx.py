"""AMX gives the answers of plain loops: on the CPU if it has AMX, and else in an emulator."""

import ctypes
import dataclasses
import pathlib
import subprocess

import numpy as np
import pytest
from support import M, assembly_for, assert_gives, run_python
from test_dot_products import HOST, VNNI, assert_multiplies, extremes, product

import tvmfront as tv
from tvmfront.system.linux import _first_core

FEATURES = {"amx-tile", "amx-int8", "amx-bf16"}
AMX = dataclasses.replace(VNNI, features=VNNI.features | FEATURES)
HERE = pathlib.Path(__file__).parent
# Every kind of edge: under one register, between one and two, and words that are left over.
SHAPES = [(1, 1, 1), (3, 0, 5), (15, 30, 17), (32, 128, 32), (33, 70, 47), (81, 203, 70)]


def scheduled_by_hand(C, rows, columns):
    s = tv.Schedule(C)
    s.use_instruction(C, "k", "vpdpbusd")
    io, jo, ii, ji = s[C].tile("i", "j", rows, columns)
    s[C].reorder(io, jo, "k", ii, ji)
    s[C].accumulate_at(jo)
    s[C].vectorize(ji)
    return s


def check_products(emulator):
    """Runs in a process of its own, which is told that its CPU has AMX."""
    here = dataclasses.replace(HOST, features=HOST.features | FEATURES)
    tv.Target.host = staticmethod(lambda: here)
    emulated = ctypes.c_long.in_dll(ctypes.CDLL(emulator), "products")

    def built(s, inputs, mnemonic):
        assert mnemonic in assembly_for(s, inputs, here)
        return tv.build(s, inputs, here)

    for left, right, mnemonic in [
        ("uint8", "int8", "tdpbusd"),
        ("int8", "int8", "tdpbsud"),
        ("bfloat16", "bfloat16", "tdpbf16ps"),
    ]:
        A, B, C = product(left, right)
        s = tv.schedules.default(C, AMX, sizes={"M": 200, "K": 256, "N": 300})
        assert_multiplies(built(s, [A, B], mnemonic), A, B, C, SHAPES)
    s = tv.schedules.default(C, AMX, sizes={"M": 200, "K": 9000, "N": 300})
    assert_multiplies(built(s, [A, B], mnemonic), A, B, C, [(35, 1100, 20), *SHAPES[:3]])
    A, B, C = product("int8", "uint8")
    assert_multiplies(built(scheduled_by_hand(C, 20, 16), [A, B], "tdpbsud"), A, B, C, SHAPES)

    def layer(x, w):
        return np.clip((x.astype("int32") - 3) @ w.astype("int32").T >> 9, -99, 99).astype("int8")

    X, w = tv.placeholder((3, M, 100), "uint8", name="X"), extremes((40, 100), "int8")
    s, x = tv.schedules.default(layer(X, tv.constant(w)), AMX), extremes((3, 37, 100), "uint8", 1)
    assert_gives(built(s, [X], "tdpbusd"), [x], layer(x, w))
    assert bool(emulated.value) != (HOST.features >= FEATURES)


@pytest.mark.slow
@pytest.mark.skipif(HOST.arch != "x86_64", reason="runs x86 code")
@pytest.mark.skipif(
    "amx_tile" in _first_core().get("flags", "") and not HOST.features >= FEATURES,
    reason="this CPU runs some of AMX itself, and the system forbids the rest",
)
def test_products_are_exact_at_every_edge(tmp_path):
    library = tmp_path / "amx.so"
    subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", HERE / "amx_emulator.c", "-o", library], check=True
    )
    code = f"""
import sys
sys.path[:0] = {[str(HERE), str(HERE.parent)]}
import test_amx
test_amx.check_products({str(library)!r})
print("right")"""
    # The pool's threads block signals, so only the caller's can emulate.
    threads = "2" if HOST.features >= FEATURES else "1"
    assert "right" in run_python(code, TVMFRONT_NUM_THREADS=threads)


@pytest.mark.parametrize(
    "target, rows, transposed, used",
    [
        (AMX, 64, False, True),
        (AMX, 2, False, False),
        (AMX, 64, True, False),
        (VNNI, 64, False, False),
    ],
)
def test_which_products_get_a_matrix_tile(target, rows, transposed, used):
    A, B = (tv.placeholder((256, n), "bfloat16") for n in (rows, 512))
    A = A if transposed else tv.placeholder((rows, 256), "bfloat16")
    s = tv.schedules.default((A.T if transposed else A) @ B, target)
    assert ("tdpbf16ps" in tv.watch(s, [A, B], target)["use_matrix_tiles"].text) == used


def test_a_tile_that_the_registers_cannot_hold_stays_in_vectors():
    A, B, C = product("uint8", "int8")
    assert "tdp" not in tv.watch(scheduled_by_hand(C, 33, 32), [A, B], AMX)["use_matrix_tiles"].text
