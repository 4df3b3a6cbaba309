"""`tv.watch`, and the text that it gives."""

import ast
from typing import get_args

import pytest
from ir_text import parsed
from support import AVX2, N, vector

import tvmfront as tv
from tvmfront.analysis.definition import Check
from tvmfront.analysis.term import ONE, TRUE, ZERO, Var
from tvmfront.lower import ir
from tvmfront.lower.printer import printed


def doubled(name="B"):
    A = vector()
    return tv.compute((N,), lambda i: A[i] * 2, name=name), [A]


def test_it_shows_each_pass_in_order():
    B, inputs = doubled()
    s = tv.Schedule(B)
    s[B].vectorize("i")
    after = tv.watch(s, inputs, AVX2)
    assert [*after][:2] == ["write_loops", "simplify"] and [*after][-1] == "outline_tasks"
    assert all(each.seconds > 0 for each in after.values())
    assert "vectorized(N, lanes=8" in str(after["simplify#2"])
    assert "vectorized" not in str(after["vectorize"]) and "lanes(8)" in str(after["vectorize"])


@pytest.mark.parametrize("target", [AVX2, tv.Target(arch="opencl", features={"pocl"})])
def test_the_text_is_python_and_always_the_same(target):
    def texts():
        X = tv.placeholder((N, 8), "float16", name="if")
        rows = tv.placeholder((N,), "int32", name="2² rows")
        Y = tv.compute(X.shape, lambda i, j: tv.exp(X[rows[i], j]), name="Y.#")
        return [each.text for each in tv.watch(Y.sum(1), [X, rows], target).values()]

    first = texts()
    assert first == texts() and all(ast.parse(text).body for text in first)
    assert "fail_if(" in first[0]


def test_every_statement_has_its_text():
    words, i = ir.Buffer("words", "int64"), Var("i", (0, 3))
    word = words.at(i)
    texts = {
        "for i in range(1, border=True)[0:1]:": ir.For(i, ONE, (), window=(ZERO, ONE), border=True),
        "for i, end in parallel(1, tiles=words[0]):": ir.Parallel(
            i, Var("end"), ONE, ZERO, (), words.at(ZERO)
        ),
        "for [b], [i] in grid([1], [4]):": ir.Grid("stage", (Var("b"),), (ONE,), (i,), ()),
        "if likely(True):": ir.If(TRUE, (), likely=True),
        "with all_threads:": ir.Together(()),
        "while True:": ir.DoUntil((), TRUE),
        "words[i] = atomic_sum(1)": ir.Store((word,), (ONE,), "sum"),
        "i = 1": ir.Let(i, ONE),
        "words = allocate(int64, [1])": ir.Allocate(words, (ONE,)),
        "free(words)": ir.Free(words),
        "words = pointer(int64, i)": ir.Pointer(words, i),
        "fail_if(True, site=0, index=i, extent=1)": Check(ZERO, TRUE, i, ONE),
        "prefetch(words[i])": ir.Prefetch(word),
        "note(2, i, 0)": ir.Note(2, i),
        "clock(address(words[i]), 1)": ir.Call("clock", (word,), (ONE,)),
        "run_tasks(0, i, words, work=1)": ir.RunTasks(ZERO, i, ONE, words),
        'run_group("group", words)': ir.RunGroup("group", words),
        "dispatch(0, words)": ir.Dispatch(ZERO, words),
        'barrier("shared")': ir.Synchronize(),
        "copy(words[i], words[0], elements=2)": ir.Copy(word, words.at(ZERO), 2),
    }
    assert [printed((each,)).splitlines()[0] for each in texts.values()] == [*texts]
    assert {*map(type, texts.values())} == {*get_args(ir.Statement)}


@pytest.mark.parametrize(
    "text",
    [
        "B[0] = A[0] - (A[1] - A[2]) * A[3]",
        "B[0] = A[0] + (A[1] + A[2])",
        "B[-(N // 2)] = A[N * (M // 2)]",
        "B[0, when(M + 3 < N)] = A[0, when(N >= 2)]",
    ],
)
def test_brackets_keep_the_meaning(text):
    assert printed(parsed(text)) == text


def test_what_is_shared_is_written_once():
    (store,) = parsed("B[0] = A[0]")
    value = store.values[0]
    for _ in range(2000):
        value = value * value
    assert len(printed((store._replace(values=(value,)),))) < 50_000


def test_variables_of_one_name_are_told_apart():
    outer, inner = Var("i"), Var("i")
    loop = ir.For(outer, ONE, (ir.For(inner, outer, ()),))
    assert printed((loop, loop)) == "\n".join(
        ["for i in range(1):\n  for i_2 in range(i):\n    pass"] * 2
    )


def test_a_pass_of_ones_own_feeds_the_rest():
    def in_vectors(block):
        def rule(x):
            return [x._replace(kind="vectorize", lanes=4) if isinstance(x, ir.For) else x]

        return ir.transform(block, rule)

    B, inputs = doubled()
    after = tv.watch(tv.Schedule(B), inputs, AVX2, after={"simplify": in_vectors})
    assert [*after][1:3] == ["simplify", "in_vectors"] and "lanes(4)" in str(after["outline_tasks"])
    with pytest.raises(tv.BuildError, match="after in_vectors.*no loop to vectorize"):
        tv.watch(tv.Schedule(B), inputs, AVX2, after={"vectorize": in_vectors})


@pytest.mark.parametrize(
    ("after", "message"),
    [
        ({"unrol": tuple}, "no pass is named 'unrol'.* unroll,"),
        ({"unroll": 3}, "maps names of passes to functions"),
        ([tuple], "maps names of passes to functions"),
        ({"unroll": lambda block: None}, "must be a tuple"),
        ({"write_loops": lambda block: block[1:]}, "N is not bound"),
    ],
)
def test_bad_passes_are_refused(after, message, monkeypatch):
    monkeypatch.delenv("TVMFRONT_VERIFY")
    with pytest.raises(tv.BuildError, match=message):
        tv.watch(*doubled(), after=after)
