"""Tiles stay in vector registers, whatever their width, and squares are transposed there."""

import re

import numpy as np
import pytest
from support import AVX2, AVX512, K, M, N, assembly_for, assert_gives, matmul, whole_numbers

import tvmfront as tv


@pytest.mark.parametrize("target, vectors", [(AVX2, 3), (AVX512, 2), (AVX512, 3), (AVX512, 4)])
def test_a_tile_of_any_number_of_vectors_is_not_spilled(target, vectors):
    A, B, C = matmul()
    choices = {"C.vectors": vectors, "C.rows": 3, "C.unroll": 1}
    s = tv.schedules.default(C, target, choices)
    blocks = re.split(r"^(?:\.LBB|\tj).*$", assembly_for(s, [A, B], target), flags=re.MULTILINE)
    hot = [x for x in blocks if len(re.findall(r"vfmadd\d+ps", x)) == 3 * vectors]
    assert hot and not any(re.search(r"%[xyz]mm\d+, -?\d*\(%rsp\)", x) for x in hot)


@pytest.mark.parametrize("lanes", [24, 48, 56])
def test_vectors_in_pieces_give_the_same_answer(lanes):
    A, B, C = matmul()
    s = tv.Schedule(C)
    io, jo, ii, ji = s[C].tile("i", "j", 2, lanes)
    s[C].reorder(io, jo, "k", ii, ji)
    s[C].unroll(ii)
    s[C].vectorize(ji)
    kernel = tv.build(s, [A, B])
    for n in 1, 16, 17, 33, lanes, 2 * lanes - 1:
        a, b = whole_numbers((3, 5)), whole_numbers((5, n), seed=1)
        assert_gives(kernel, [a, b], a @ b)


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8", "float16", "bool"])
def test_transposes(dtype):
    A = tv.placeholder((K, M, N), dtype)
    kernel = tv.build(A.mT, [A])
    for shape in (1, 1, 1), (2, 16, 16), (1, 530, 70), (2, 1024, 32):
        a = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, shape).astype(dtype)
        assert_gives(kernel, [a], np.ascontiguousarray(a.mT))


@pytest.mark.parametrize("target", [AVX2, AVX512])
def test_squares_are_shuffled_and_not_gathered(target):
    A = tv.placeholder((64, 1024))
    text = assembly_for(tv.schedules.default(A.T, target), [A], target)
    assert "vinsertps" not in text


def test_a_sum_with_its_own_transpose_and_a_product_with_one():
    A, B = tv.placeholder((N, N)), tv.placeholder((M, N))
    kernel = tv.build([A + 2 * A.T, B @ A.T], [A, B])
    for n in 5, 64, 531:
        a, b = whole_numbers((n, n)), whole_numbers((19, n), seed=1)
        assert_gives(kernel, [a, b], (a + 2 * a.T, b @ a.T))
