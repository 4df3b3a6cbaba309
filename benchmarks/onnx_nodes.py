"""Runs ONNX's own node tests, and counts those that pass, are refused by name, or are wrong.

All of them run in the reference interpreter, and a seeded sample is also compiled.
"""

import argparse
import collections
import random
import re
import sys
import warnings
from unittest import mock

import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

import tvmfront as tv
from tvmfront.base import dtypes
from tvmfront.frameworks.common.helpers import Unsupported
from tvmfront.frameworks.onnx.files import type_name

OUTCOMES = "passed", "refused", "disputed", "wrong"
onnxruntime.set_default_logger_severity(4)


def cases() -> list:
    """Those whose inputs and outputs are all tensors of plain numbers."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = load_model_tests(kind="node")
    return [
        case
        for case in sorted(found, key=lambda case: case.name)
        if all(
            type_name(value.type.tensor_type.elem_type) in dtypes.NAMES
            for value in (*case.model.graph.input, *case.model.graph.output)
        )
    ]


def as_array(value) -> np.ndarray:
    is_message = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_message else np.asarray(value)


def interpreted(outputs, inputs, *_, **__):
    return tv.evaluate(outputs, inputs)


def compare(case, results, expected) -> None:
    """With each test's own tolerances, except that half floats may be two steps apart."""
    for got, wanted in zip(results, map(as_array, expected), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), "type or shape"
        if "float" in wanted.dtype.name:
            rtol = max(case.rtol, {"bfloat16": 2**-6, "float16": 2**-9}.get(wanted.dtype.name, 0))
            np.testing.assert_allclose(got.astype("f8"), wanted.astype("f8"), rtol, case.atol)
        else:
            np.testing.assert_array_equal(got, wanted)


def disputed_by(case, inputs, results, expected) -> str | None:
    """Another implementation that fails the test too, and gives our results."""
    feed = dict(zip((each.name for each in case.model.graph.input), inputs, strict=True))
    peers = {"ONNX Runtime": onnxruntime.InferenceSession, "ONNX's reference": ReferenceEvaluator}
    for name, peer in peers.items():
        try:
            theirs = peer(case.model.SerializeToString()).run(None, feed)
            compare(case, results, theirs)
        except Exception:
            continue
        try:
            compare(case, theirs, expected)
        except AssertionError:
            return name
    return None


def outcome(case, compiled: bool) -> tuple[str, str]:
    ((inputs, expected),), results = case.data_sets, None
    inputs = list(map(as_array, inputs))
    try:
        with mock.patch.object(tv, "build", tv.build if compiled else interpreted):
            results = tv.from_onnx(case.model)(*inputs)
        results = results if isinstance(results, tuple) else (results,)
        compare(case, results, expected)
    except Unsupported as error:
        return "refused", re.sub(r"^.*not supported: | node [^:]*", "", str(error))
    except (AssertionError, tv.Error) as error:
        if results and (peer := disputed_by(case, inputs, results, expected)):
            return "disputed", f"{peer} gives the same, and the test expects otherwise"
        return "wrong", " ".join(str(error).split())[:300]
    return "passed", ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only tests whose names match it")
    parser.add_argument("--compile", type=int, default=200, metavar="N", help="how many to compile")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chosen = [case for case in cases() if re.search(options.pattern, case.name)]
    sample = random.Random(options.seed).sample(chosen, min(options.compile, len(chosen)))
    is_right = True
    for title, group in ("Interpreted", chosen), ("Compiled", sample):
        counts, reasons = collections.Counter(), collections.Counter()
        for case in group:
            result, reason = outcome(case, group is sample)
            counts[result] += 1
            if result == "refused":
                reasons[reason] += 1
            elif result != "passed":
                print(f"{case.name}: {reason}", flush=True)
        summary = ", ".join(f"{counts[each]} {each}" for each in OUTCOMES)
        print(f"{title}, of {len(group)} in onnx {onnx.__version__}: {summary}")
        for reason, count in reasons.most_common() if group is chosen else ():
            print(f"{count:6}  {reason}")
        is_right &= not counts["wrong"]
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
