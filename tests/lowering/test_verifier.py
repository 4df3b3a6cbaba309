"""The verifier refuses each kind of broken IR, and names the pass that broke it."""

import pytest
from ir_text import parsed
from support import AVX2, vector

import tvmfront as tv
from tvmfront.analysis.term import TRUE, ZERO, Var, const, make
from tvmfront.ast.table import Op
from tvmfront.lower import ir, pipeline
from tvmfront.lower.runner import Pass, Runner
from tvmfront.lower.verifier import NARROW_VALUES, NUMPY_ARITHMETIC

ARRAYS = "A = pointer(float32, 0); I = pointer(int32, 0); H = pointer(float16, 0)\n"
GRID = "for [b], [t] in grid([1], [8]):\n  "
FRAME = ir.Buffer("frame", "int64")


def run(block, removes=()):
    """Gives `block` as the result of a pass."""
    block = parsed(ARRAYS + block) if isinstance(block, str) else block
    step = Pass("the_pass", lambda _: ir.Code.of(block, FRAME), removes)
    Runner().run(ir.Code.of((), FRAME), [step])


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("A[i] = 0.0", r"at `A\[i\] = 0.0`: i is not bound"),
        ("B[0] = 0.0", "B is not bound"),
        ("for i in range(4):\n  A[i] = 0.0\nA[i] = 1.0", r"= 1.0`: i is not bound"),
        ("if 0 < 1:\n  j = 1\nelse:\n  A[j] = 0.0", "j is not bound"),
        ("j = j + 1", "j is not bound"),
        ("for i in range(4):\n  for i in range(4):\n    A[i] = 0.0", "bound already"),
        ("T = allocate(float32, [4])", r"at `T = allocate.*never frees"),
        ("T = allocate(float32, [4]); free(T); T[0] = 0.0", "T is not bound"),
        ("T = allocate(float32, [4]); free(T); free(T)", "no such buffer"),
        ("T = allocate(float32, [4])\nif 0 < 1:\n  free(T)", "no such buffer"),
        ("T = allocate(float32, [4]); T = allocate(float32, [4])", "allocated already"),
        (GRID + "T = allocate(float32, [4])\nT[0] = 0.0", "T is not bound"),
        ("I[0] = A[0]", "stores float32 in a place for int32"),
        ("A[0] = A[0] + I[0]", "add for float32 takes float32, float32, not float32, int32"),
        ("A[I[0]] = 0.0", "takes bool, int64, not bool, int32"),
        ("A[0] = where(A[0], A[0], A[1])", "takes bool"),
        ("A[0] = exp(A[0], A[1])", "no exp of 2 operands"),
        ("if A[0]:\n  A[0] = 0.0", r"at `if A\[0\]`: it needs bool"),
        ("if lanes(4) < 2:\n  A[0] = 0.0", "needs a scalar"),
        ("A[0] = A[lanes(4)]", "4 lanes in 1"),
        ("A[lanes(8)] = A[lanes(4)]", "lanes in 8"),
        ("A[lanes(8)] = A[lanes(8)] + A[lanes(4)]", "4 and 8 lanes"),
        ("for i in range(4, lanes=4):\n  A[i] = 0.0", "only a vectorized loop"),
        ('barrier("shared")', "only a device"),
        (GRID + "for p, q in parallel(4):\n    A[0] = 0.0", "no pool"),
    ],
)
def test_broken_text(text, problem):
    with pytest.raises(tv.BuildError, match=f"broken after the_pass.*{problem}"):
        run(text)


@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        (ir.RunGroup("group", ir.Buffer("words", "int64")), "words is not bound"),
        (ir.Store((ZERO,), (ZERO,)), "an element of a buffer"),
        (ir.Store((FRAME.at(ZERO),), ()), "a value for each place"),
        (ir.Let(Var("x"), const(1.0, "float32")), "needs int64, and has float32"),
        (ir.Let(Var("x"), make(Op.READ, "int64", TRUE, attr=FRAME)), "read of a tensor"),
        (ir.Prefetch(make(Op.LOAD, "int8", TRUE, ZERO, attr=FRAME)), "holds int64, not int8"),
        (ir.Let(Var("x"), make(Op.BITS, "int64", const(1.0, "float32"))), "takes 64 bits"),
        (ir.For(Var("i"), 4, ()), "needs a term"),
        (ir.For(Var("i"), ZERO, (), "fast"), "cannot be 'fast'"),
        (None, "not a statement"),
    ],
)
def test_broken_statements(statement, problem):
    with pytest.raises(tv.BuildError, match=problem):
        run((statement,))


@pytest.mark.parametrize(
    ("text", "removed"),
    [
        ("for i in unrolled(4):\n  A[i] = 0.0", "unroll"),
        ("for i in vectorized(4, lanes=4):\n  A[i] = 0.0", "vectorize"),
        ("for p, q in parallel(4):\n  A[p] = 0.0", ir.Parallel),
        (GRID + 'T = allocate(float32, [4]); barrier("shared")', ir.Grid),
        ("A[0] = float32(H[0])", NARROW_VALUES),
        ("for i in range(9):\n  A[i // 3] = 0.0", NUMPY_ARITHMETIC),
    ],
)
def test_what_a_pass_must_remove(text, removed):
    run(text)
    with pytest.raises(tv.BuildError, match="left"):
        run(text, (removed,))


def test_a_build_is_verified_only_on_request(monkeypatch):
    def unroll(block):
        return (*block, ir.For(Var("idle", (0, 1)), const(2), (), "unroll"))

    monkeypatch.setattr(pipeline, "unroll", unroll)
    A = vector()
    with pytest.raises(tv.BuildError, match="after unroll, at `for idle in unrolled"):
        tv.build(A + 1, [A])
    monkeypatch.delenv("TVMFRONT_VERIFY")
    assert pipeline.optimized((), AVX2) == ()


def test_finished_code_must_bind_what_optimized_code_may_leave_open():
    block = pipeline.optimized(parsed("B[0] = A[0]"), AVX2)
    with pytest.raises(tv.BuildError, match="before the passes.*B is not bound"):
        pipeline.finished(block, AVX2, pipeline.Linkage(FRAME, ZERO, ZERO))
