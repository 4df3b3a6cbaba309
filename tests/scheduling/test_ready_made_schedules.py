"""`tv.schedules` gives right answers on any machine's tile sizes, from public directives alone."""

import ast
import dataclasses
import importlib

import numpy as np
import pytest
from support import ROOT, K, M, N, assembly_for, assert_gives, blur, matmul, whole_numbers
from test_directives import check_blur, check_matmul, written_by_clean_loops

import tvmfront as tv

MACHINES = {
    "sse": tv.Target(arch="x86_64", l1_bytes=16 << 10, l2_bytes=4 << 10),
    "avx512": tv.Target(arch="x86_64", features={"avx", "avx2", "avx512f"}, l2_bytes=2 << 20),
    "arm": tv.Target(arch="aarch64", features={"neon"}, l1_bytes=64 << 10),
    "host": tv.Target.host(),
}


@pytest.mark.parametrize("machine", MACHINES)
def test_matmul(machine):
    A, B, C = matmul("float64" if machine == "arm" else "float32")
    s = tv.schedules.matmul(tv.Schedule(C), C, MACHINES[machine])
    check_matmul(s, A, B)
    tile = {"sse": "6, 8)", "avx512": "8, 32)", "arm": "8, 6)"}.get(machine, "")
    assert f'tile("i.inner", "j.inner", {tile}' in s.to_python()


def test_matmul_of_transposed_operands_and_of_one_with_itself():
    A, B, k = tv.placeholder((K, M), name="A"), tv.placeholder((N, K), name="B"), tv.reduce_axis(K)
    C = tv.compute((M, N), lambda i, j: tv.sum(A[k, i] * B[j, k], axis=k))
    G = tv.compute((N, N), lambda i, j: tv.sum(B[i, k] * B[j, k], axis=k))
    s = tv.Schedule([C, G])
    for tensor in C, G:
        tv.schedules.matmul(s, tensor)
    a, b = whole_numbers((300, 71)), whole_numbers((35, 300), seed=1)
    assert_gives(tv.build(s, [A, B]), [a, b], (a.T @ b.T, b @ b.T))


@pytest.mark.parametrize("machine", ["sse", "host"])
def test_stencil(machine):
    image, _, out = blur()
    s = tv.schedules.stencil(tv.Schedule(out), out, MACHINES[machine])
    check_blur(s, image)
    assert set(written_by_clean_loops(s, [image])) == {"across", "out"}
    assert "a ring" in str(s)


def test_row_reduction():
    X, k = tv.placeholder((K, M, N)), tv.reduce_axis(N)
    E = tv.compute(X.shape, lambda b, i, j: tv.exp(X[b, i, j] - tv.max(X[b, i, k], k)), name="E")
    Y = tv.compute(X.shape, lambda b, i, j: E[b, i, j] / tv.sum(E[b, i, k], k), name="Y")
    s = tv.schedules.row_reduction(tv.Schedule(Y), Y)
    assert "allocate E: float32[1, 1, N]" in str(s)
    kernel = tv.build(s, [X])
    for shape in (1, 1, 1), (2, 3, 31), (3, 17, 1000):
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        np.testing.assert_allclose(
            kernel(x), np.exp(x) / np.exp(x).sum(2, keepdims=True), rtol=1e-5
        )


def test_elementwise_is_one_pass():
    X = tv.placeholder((M, N))
    double = tv.compute((M, N), lambda i, j: X[i, j] * 2)
    square = tv.compute((M, N), lambda i, j: double[i, j] * double[i, j])
    out = tv.compute((M, N), lambda i, j: square[i, j] + double[i, j])
    s = tv.schedules.elementwise(tv.Schedule(out), out)
    assert "allocate" not in str(s)
    x = whole_numbers((5, 77))
    assert_gives(tv.build(s, [X]), [x], 4 * x * x + 2 * x)


def test_the_default_does_not_recompute_a_reduction_for_each_row():
    X, k = tv.placeholder((M, N)), tv.reduce_axis(M)
    out = tv.compute((M, N), lambda i, j: X[i, j] - tv.max(X[k, j], axis=k), name="out")
    assert "allocate out.max: float32[N]" in str(tv.schedules.default(out)).splitlines()


def test_the_wrong_kind_of_stage_is_refused_and_left_alone():
    _, _, out = blur()
    _, _, C = matmul()
    for schedule, tensor in (tv.schedules.matmul, out), (tv.schedules.elementwise, C):
        s = tv.Schedule(tensor)
        with pytest.raises(tv.ScheduleError, match="is for a"):
            schedule(s, tensor)
        assert s.to_json() == tv.Schedule(tensor).to_json()


def private_names(source, package="tvmfront.schedules"):
    """What code in schedules/ takes from the rest of tvmfront that a user's code could not."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.ImportFrom(module, names, level) if level > package.count(".") or (
                "tvmfront" in (module or "")
            ):
                home = importlib.import_module("." * level + (module or ""), package)
                public = [getattr(tv, name) for name in tv.__all__]
                yield from (x.name for x in names if getattr(home, x.name) not in public)
            case ast.Import(names):
                yield from (x.name for x in names if x.name.startswith("tvmfront."))
            case ast.Attribute(owner, name) if (
                name[0] == "_" != name[-1] and ast.unparse(owner) != "self" and name != "_replace"
            ):
                yield name
            case ast.Call(ast.Name("getattr" | "setattr" | "vars" as name)):
                yield name


def test_only_public_names_are_used():
    bad = "from ..planning.plan import Plan\nfrom ..scheduling.stage import Stage\nvars(s._spec)"
    assert {*private_names(bad)} == {"Plan", "vars", "_spec"}
    # That file makes a kernel's recipe, and gives no directives.
    paths = (path for path in (ROOT / "schedules").rglob("*.py") if path.name != "sizes.py")
    packages = {
        path: ".".join(("tvmfront", *path.parent.relative_to(ROOT).parts)) for path in paths
    }
    used = {
        x for path, package in packages.items() for x in private_names(path.read_text(), package)
    }
    # None of these can see into a schedule or change one.
    for_annotations = {"Read", "StageLike", "Summary", "TargetLike"}
    cost_model = {"Model", "Site", "Sketch"}
    tables = {"dtypes", "INSTRUCTIONS", "MATRIX_SIDE", "MATRIX_TILE"}
    cost_model |= {"product_cycles", "Access", "MULTIPROCESSORS", "SECTOR_BYTES"}
    tables |= {"WGMMA", "DEPTH", "MOST_AXES", "ROWS", "stages_that_fit", "threads_of", "_is_hopper"}
    assert used == for_annotations | cost_model | tables | {"describe", "listing", "resolve"}


@pytest.mark.parametrize(
    "target", [MACHINES["avx512"], tv.Target(arch="sm_80")], ids=["cpu", "gpu"]
)
def test_the_directives_are_all_that_a_schedule_does(target):
    for output in matmul()[2], blur()[2], tv.softmax(tv.placeholder((M, N))):
        s = tv.schedules.default(output, target)
        replayed = tv.Schedule.from_json(output, s.to_json())
        assert replayed.to_text(target) == s.to_text(target) != tv.Schedule(output).to_text(target)


@pytest.mark.parametrize("machine", ["avx512", "arm"])
def test_code_is_generated_for_machines_that_may_not_be_here(machine):
    A, B, C = matmul()
    target = MACHINES[machine]
    if machine == "avx512":
        target = dataclasses.replace(target, features=target.features | {"fma", "avx512bw"})
    s = tv.schedules.matmul(tv.Schedule(C), C, target)
    text = assembly_for(s, [A, B], target)
    assert text.count("%zmm" if machine == "avx512" else "fmla") >= 24
