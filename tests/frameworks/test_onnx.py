"""Imported ONNX models give ONNX Runtime's answers, at every size, from as few builds as can be."""

import copy
import random
import runpy

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser
from support import ROOT

import tvmfront as tv
from tvmfront.commands.cli import main

rng = np.random.default_rng(0)
onnxruntime.set_default_logger_severity(4)


def normal(*shape, dtype="float32"):
    return rng.normal(size=shape).astype(dtype)


def model_of(text, opset=18, **weights):
    imports = f'"": {opset}, "com.microsoft": 1, "own": 1'
    model = parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> g {text}")
    model.graph.initializer.extend(numpy_helper.from_array(x, k) for k, x in weights.items())
    return model


@pytest.fixture
def interpreted(monkeypatch):
    monkeypatch.setattr(tv, "build", lambda outputs, inputs, *_, **__: tv.evaluate(outputs, inputs))


def assert_agrees(proto, *calls, tolerance=1e-5):
    """Returns how many builds the calls took."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    model = tv.from_onnx(proto)
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    for arrays in calls:
        named = {x.name: array for x, array in zip(session.get_inputs(), arrays, strict=True)}
        results = model(*arrays)
        results = results if isinstance(results, tuple) else [results]
        for got, wanted in zip(results, session.run(None, named), strict=True):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            scale = max(abs(wanted.astype("f8")).max(initial=0), 1)
            np.testing.assert_allclose(got.astype("f8"), wanted, 0, tolerance * scale)
    return len(model.kernels)


def exported(forward, layers, example, dynamic, path):
    import torch

    module = type("Module", (torch.nn.ModuleList,), {"forward": forward})(layers).eval()
    names = [f"x{n}" for n in range(len(example))]
    options = {"input_names": names, "dynamic_axes": dict(zip(names, dynamic, strict=True))}
    torch.onnx.export(module, tuple(map(torch.from_numpy, example)), path, dynamo=False, **options)
    return onnx.load(path)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_decoder_with_a_cache_is_one_build(tmp_path):
    import torch
    from torch import nn

    def forward(self, ids, mask, keys):
        words, places, project, norm = self
        (batch, length), past = ids.shape, keys.shape[2]
        x = words(ids) + places.weight[past : past + length]
        q, k = (y.view(batch, length, -1, 4).transpose(1, 2) for y in project(x).chunk(2, -1))
        keys = torch.cat([keys, k], 2)
        causal = torch.arange(past + length) <= torch.arange(past, past + length)[:, None]
        y = nn.functional.scaled_dot_product_attention(q, keys, keys, causal & mask[:, None, None])
        return norm(nn.functional.gelu(y.transpose(1, 2).reshape(batch, length, -1)) + x), keys

    def call(batch, length, past):
        mask = np.ones((batch, past + length), bool)
        mask[0, 1:2] = False
        return rng.integers(0, 50, (batch, length)), mask, normal(batch, 3, past, 4)

    layers = nn.Embedding(50, 12), nn.Embedding(40, 12), nn.Linear(12, 24), nn.LayerNorm(12)
    dynamic = [{0: "batch", 1: "length"}, {0: "batch", 1: "total"}, {0: "batch", 2: "past"}]
    proto = exported(forward, layers, call(2, 3, 4), dynamic, tmp_path / "decoder.onnx")
    assert assert_agrees(proto, call(2, 5, 0), call(1, 1, 5), call(3, 17, 23)) == 1
    model = tv.from_onnx(proto)
    assert {*str(model.inputs[1].shape[1]).split()} == {"length", "+", "past"}
    with pytest.raises(tv.CallError, match="cannot take these inputs; in the Add node"):
        model(*call(1, 2, 40))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_convolutional_network_at_any_size(tmp_path):
    import torch
    from torch import nn

    def forward(self, x):
        first, norm, depthwise, grouped, up, lstm = self
        x = norm(nn.functional.relu6(first(x)))
        y = nn.functional.max_pool2d(grouped(depthwise(x) + x), 3, 2, 1)
        z = nn.functional.interpolate(y, x.shape[2:], mode="bilinear")
        return up(torch.cat([x, z], 1)), lstm(y.mean(2).permute(2, 0, 1))[0]

    layers = [nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.Conv2d(8, 8, 3, 1, 1, groups=8)]
    layers += [nn.Conv2d(8, 4, 1, groups=2), nn.ConvTranspose2d(12, 2, 4, 2, 1), nn.LSTM(4, 5)]
    calls = [[normal(*shape)] for shape in ((1, 3, 16, 16), (2, 3, 9, 31))]
    proto = exported(forward, layers, calls[0], [{0: "n", 2: "h", 3: "w"}], tmp_path / "net.onnx")
    assert assert_agrees(proto, *calls) == 1


@pytest.mark.slow
def test_a_seeded_slice_of_the_node_tests():
    runner = runpy.run_path(str(ROOT / "benchmarks/onnx_nodes.py"))
    cases = random.Random(0).sample(runner["cases"](), 400)
    outcomes = [(case.name, *runner["outcome"](case, n < 20)) for n, case in enumerate(cases)]
    assert [each for each in outcomes if each[1] == "wrong"] == []
    assert sum(each[1] == "passed" for each in outcomes) > 350


IMAGE = "(float[n, 4, h, w] x) => (float y)"
IMAGES = [normal(2, 4, 9, 12)], [normal(1, 4, 14, 7)]
FILTERS = {"w": normal(4, 2, 3, 2), "b": normal(4), "scales": np.float32([1, 1, 2, 1.5])}


@pytest.mark.parametrize(
    "opset, nodes",
    [
        (18, 'y = Conv <group=2, auto_pad="SAME_LOWER", strides=[2, 3]> (x, w, b)'),
        (18, "y = Conv <group=2, dilations=[2, 3], pads=[0, 1, 2, 3]> (x, w)"),
        (
            18,
            "y = ConvTranspose <group=2, strides=[2,3], dilations=[2,1], pads=[1,0,0,1]> (x,w,b)",
        ),
        (18, "y = ConvTranspose <strides=[4, 2], output_padding=[3, 1]> (x, w)"),
        (
            19,
            "y = AveragePool <kernel_shape=[3,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1> (x)",
        ),
        (18, "y = MaxPool <kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1> (x)"),
        (18, 'y = Resize <mode="cubic"> (x, , scales)'),
        (10, 'y = Resize <mode="linear"> (x, scales)'),
        (9, "y = Slice <starts=[-3, 1], ends=[99, -1], axes=[2, 3]> (x)"),
        (9, 'y = Pad <pads=[0, 0, 2, 1, 0, 0, 1, 3], mode="reflect"> (x)'),
        (9, "y = Pad <pads=[0, 0, -2, 1, 0, 0, 1, -3], value=2.5> (x)"),
        (9, "a = Clip <min=-0.5> (x) y = Softmax <axis=2> (a)"),
        (9, "a, c = Split <axis=1, split=[1, 3]> (x) d = ReduceL2 <axes=[1]> (c) y = Sub(d, a)"),
        (18, "a = SplitToSequence <axis=1> (x) y = ConcatFromSequence <axis=3> (a)"),
        (18, "s = Shape(x) r = ReduceProd(s) a = Reshape(x, r) m = Cast <to=1> (r) y = Div(a, m)"),
        (18, "a = com.microsoft.FastGelu(x) y = com.microsoft.QuickGelu(a)"),
        (18, "y = com.microsoft.FusedMatMul <transA=1, alpha=0.5> (x, x)"),
    ],
)
def test_operators_on_dynamic_dimensions(opset, nodes, interpreted):
    proto = model_of(f"{IMAGE} {{ {nodes} }}", opset, **FILTERS)
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    assert assert_agrees(proto, *IMAGES) == 1


def test_an_opset_from_before_broadcasting(interpreted):
    text = "(float[2, 3] x) => (float[2, 3] y) { y = Add <broadcast=1, axis=0> (x, b) }"
    proto, x = model_of(text, 6, b=np.float32([10, 20])), normal(2, 3)
    del proto.opset_import[1:]
    np.testing.assert_array_equal(tv.from_onnx(proto)(x), x + np.float32([[10], [20]]))


def test_recurrent_layers_with_lengths_in_both_directions(interpreted):
    text = """(float[t, n, 3] x, int32[n] lengths) => (float[t, 2, n, 4] y, float[2, n, 4] h,
        float[t, 2, n, 4] z, float[2, n, 4] c) {
        y, h = GRU <hidden_size=4, direction="bidirectional", linear_before_reset=1>
            (x, w, r, b, lengths)
        z, _, c = LSTM <hidden_size=4, direction="bidirectional"> (x, v, q, , lengths)
    }"""
    weights = {"w": normal(2, 12, 3), "r": normal(2, 12, 4), "b": normal(2, 24)}
    proto = model_of(text, 14, **weights, v=normal(2, 16, 3), q=normal(2, 16, 4))
    calls = (normal(5, 2, 3), np.int32([3, 5])), (normal(1, 1, 3), np.int32([1]))
    assert assert_agrees(proto, *calls) == 1


def test_quantized_layers_and_float16():
    text = """(float[m, 64] x) => (
        float[m, 24] y, float[m, 24] z, float[m, 24] p, float16[m, 24] h) {
        q, scale, zero = DynamicQuantizeLinear(x)
        total = MatMulInteger(q, w, zero, zeros)
        real = Cast <to=1> (total)
        y = Mul(real, scale)
        levels = QuantizeLinear(x, step, middle)
        rounded = DequantizeLinear(levels, step, middle)
        weights = DequantizeLinear <axis=1> (w, steps, zeros)
        z = MatMul(rounded, weights)
        p = com.microsoft.MatMulNBits <K=64, N=24, block_size=32> (x, packed, scales, middles)
        half = Cast <to=10> (x)
        h = MatMul(half, halves)
    }"""
    weights = {
        "w": rng.integers(-60, 60, (64, 24), "int8"),
        "zeros": rng.integers(-3, 3, 24, "int8"),
        "steps": abs(normal(24)),
        "step": np.array(0.02, "float32"),
        "middle": np.array(120, "uint8"),
        "packed": rng.integers(0, 256, (24, 2, 16), "uint8"),
        "scales": normal(48),
        "middles": rng.integers(0, 256, 24, "uint8"),
        "halves": normal(64, 24, dtype="float16"),
    }
    calls = [normal(1, 64)], [normal(19, 64)]
    assert assert_agrees(model_of(text, **weights), *calls, tolerance=2e-3) == 1


def test_a_network_that_stays_in_eight_bits(interpreted):
    text = """(uint8[n, 4, 5, 5] x) => (uint8[n, 3] y) {
        a = QLinearConv <pads=[1, 1, 1, 1]> (x, s, z, w, steps, zeros, s, z, bias)
        b = com.microsoft.QLinearAdd(a, s, z, x, s, z, s, z)
        c = com.microsoft.QLinearSigmoid(b, s, z, s, z)
        d = com.microsoft.QLinearMul(c, s, z, b, s, z, s, z)
        e = com.microsoft.QLinearGlobalAveragePool <channels_last=0> (d, s, z, s, z)
        f = Flatten(e)
        y = com.microsoft.QGemm <transB=1> (f, s, z, v, s, zero, , s, z)
    }"""
    weights = {
        "s": np.array(0.037, "float32"),
        "z": np.array(120, "uint8"),
        "zero": np.array(0, "int8"),
        "w": rng.integers(-60, 60, (4, 4, 3, 3), "int8"),
        "v": rng.integers(-20, 20, (3, 4), "int8"),
        "steps": np.float32([1, 2, 3, 4]) / 1009,
        "zeros": np.zeros(4, "int8"),
        "bias": rng.integers(-999, 999, 4, "int32"),
    }
    image = rng.integers(0, 256, (6, 4, 5, 5), "uint8")
    assert assert_agrees(model_of(text, **weights), [image], tolerance=0.01) == 1


def test_dequantized_operands_are_multiplied_as_integers(interpreted):
    text = """(float[n, 4, 5, 5] x) => (float[n, 17] y, float[n, 17] other) {
        levels = QuantizeLinear(x, s, z) image = DequantizeLinear(levels, s, z)
        filters = DequantizeLinear <axis=0> (w, steps)
        a = Conv <pads=[1, 1, 1, 1], strides=[5, 5]> (image, filters, steps)
        b = Flatten(a) c = QuantizeLinear(b, s, z) d = DequantizeLinear(c, s, z)
        by_column = DequantizeLinear <axis=0> (v, each) y = Gemm <transB=1> (d, by_column)
        by_term = DequantizeLinear <axis=1> (v, steps) other = Gemm <transB=1> (d, by_term)
    }"""
    proto = model_of(
        text,
        s=np.array(0.037, "float32"),
        z=np.array(120, "uint8"),
        w=rng.integers(-60, 60, (4, 4, 3, 3), "int8"),
        v=rng.integers(-20, 20, (17, 4), "int8"),
        steps=np.float32([1, 2, 3, 4]) / 1009,
        each=np.arange(1, 18, dtype="float32") / 97,
    )
    assert assert_agrees(proto, [normal(6, 4, 5, 5)], tolerance=0.01) == 1
    stages = tv.Schedule(tv.from_onnx(proto).outputs).stages
    sums = sorted(x.summary.dtypes[0] for x in stages if x.reduce_axes)
    assert sums == ["float32", "int32", "int32"]


def test_an_image_keeps_its_channels_last_between_convolutions(interpreted):
    text = """(float[n, 4, 20, 20] x) => (float[n, 4, 40, 40] y) {
        a = Conv <pads=[1, 1, 1, 1]> (x, w)
        b = BatchNormalization(a, p, p, p, p)
        c = Transpose <perm=[0, 2, 3, 1]> (b) d = Mul(c, p) e = Transpose <perm=[0, 3, 1, 2]> (d)
        f = Concat <axis=1> (a, e)
        g = Resize <mode="linear"> (f, , scales)
        y = Conv(g, v)
    }"""
    weights = {"w": normal(4, 4, 3, 3), "v": normal(4, 8, 1, 1), "p": np.float32([1, 2, 3, 4])}
    proto = model_of(text, scales=np.float32([1, 1, 2, 2]), **weights)
    assert assert_agrees(proto, [normal(2, 4, 20, 20)], tolerance=1e-4) == 1
    s = tv.Schedule(tv.from_onnx(proto).outputs)
    shapes = [x.summary.shape for x in s.stages if x.summary.cost and len(x.summary.shape) == 4]
    assert {shape[-1] for shape in shapes} == {4, 8}


def test_constants_of_four_bits(interpreted):
    from ml_dtypes import int4

    text = """(float[m, 8] x) => (float[m, 3] y) {
        w = DequantizeLinear <axis=0, block_size=4> (levels, scales)
        y = MatMul(x, w)
    }"""
    levels = rng.integers(-8, 8, (8, 3)).astype(int4)
    assert (
        assert_agrees(model_of(text, 21, levels=levels, scales=normal(2, 3)), [normal(2, 8)]) == 1
    )


def test_an_input_that_decides_a_shape_or_a_branch_ties_the_build(interpreted):
    proto = model_of("""(float[n] x, int64[2] shape, bool flag) => (float[?, ?] y) {
        y = If(flag) <
            then_branch = a () => (float[?, ?] r) { r = Reshape(x, shape) },
            else_branch = b () => (float[?, ?] e) { e = Expand(x, shape) }>
    }""")
    yes, no = np.array(True), np.array(False)
    calls = [(normal(n), np.int64([2, -1]), yes) for n in (6, 10)]
    calls += [(normal(6), np.int64([3, 2]), yes), (normal(6), np.int64([3, 1]), no)]
    assert assert_agrees(proto, *calls, *calls) == 3
    with pytest.raises(tv.DefinitionError, match="needs the value of flag; call it, or .* fixed="):
        _ = tv.from_onnx(proto).outputs
    model = tv.from_onnx(proto, fixed={"flag": True, "shape": [2, -1], "n": 8})
    assert [x.shape for x in (*model.inputs, *model.outputs)] == [(8,), (2, 4)]


def test_branches_on_data_loops_and_functions(interpreted):
    proto = model_of(
        """(float[n] x) => (float[n] y, float[3, n] steps) {
        total = ReduceSum <keepdims=0> (x)
        zero = Constant <value_float=0.0> ()
        positive = Greater(total, zero)
        first = If(positive) <
            then_branch = a () => (float[n] r) { r = own.Leak <slope=0.25> (x) },
            else_branch = b () => (float[n] e) { e = Neg(x) }>
        y, steps = Loop(three, , first) <
            body = c (int64 i, bool going, float[n] old) => (bool more, float[n] new, kept) {
                more = Identity(going) new = Add(old, x) kept = Exp(old)
            }>
    }
    <domain: "own", opset_import: ["": 18]>
    Leak <slope> (x) => (y) { y = LeakyRelu <alpha: float = @slope> (x) }""",
        three=np.array(3),
    )
    assert assert_agrees(proto, [np.float32([3, -1])], [np.float32([-3, 1, 0])]) == 1


def test_a_loop_that_ends_on_data_and_a_branch_that_guards_an_index():
    proto = model_of(
        """(float[n] x, int64 limit) => (float[n] y, float z) {
        y, last = Loop(limit, yes, x, zero) <
            body = c (int64 i, bool going, float[n] old, int64 _) => (bool more, new, int64 k) {
                new = Mul(old, half) top = ReduceMax <keepdims=0> (new) more = Greater(top, half)
                k = Identity(i)
            }>
        n = Size(x)
        inside = Less(last, n)
        z = If(inside) <
            then_branch = a () => (float r) { r = Gather(x, last) },
            else_branch = b () => (float e) { e = Neg(half) }>
    }""",
        yes=np.array(True),
        zero=np.array(0),
        half=np.array(0.5, "float32"),
    )
    calls = [(np.float32([1, 3, top]), np.array(n)) for top in (2, 1e6) for n in (0, 2, 5000)]
    assert assert_agrees(proto, *calls, (normal(100), np.array(9))) == 1


def test_a_call_that_breaks_an_assumption_gets_its_own_build(interpreted):
    added = model_of("(float[n] a, float[m] b) => (float[?] y) { y = Add(a, b) }")
    sizes = (3, 3), (5, 5), (1, 1), (4, 1), (7, 1), (1, 2)
    assert assert_agrees(added, *([normal(n), normal(m)] for n, m in sizes)) == 3
    # Exporters also give one name to dimensions that differ.
    joined = model_of("(float[n] a, float[n] b) => (float[?] y) { y = Concat <axis=0> (a, b) }")
    assert assert_agrees(joined, [normal(2), normal(2)], [normal(2), normal(5)]) == 2


def test_a_kernel_checks_what_its_translation_assumed():
    text = "(float[n] x) => (float[?] y) { y = Slice <starts=[0], ends=[4]> (x) }"
    model = tv.from_onnx(model_of(text, 9))
    kernel = tv.build(model.outputs, model.inputs)
    assert kernel(np.arange(6, dtype="float32")).tolist() == [0, 1, 2, 3]
    with pytest.raises(tv.BoundsError, match="the assumption that 4 <= n"):
        kernel([1, 2])
    assert model([1, 2]).tolist() == [1, 2]


LAYER = "(float[rows, 6] x, float[5] b) => (float[rows, 5] y) { a = Gemm(x, w, b) y = Relu(a) }"


def test_calls_by_name_and_wrong_calls(interpreted):
    w, x, b = normal(6, 5), normal(3, 6), normal(5)
    model = tv.from_onnx(model_of(LAYER, w=w))
    for result in model(x, b), model(x, b=b.tolist()), model(b=b, x=x):
        np.testing.assert_allclose(result, np.maximum(x @ w + b, 0), atol=1e-5)
    for call, problem in [
        (lambda: model(x), "takes x, b, and got 1 by position"),
        (lambda: model(x, b, x=x), "takes x, b"),
        (lambda: model(x.T, b), r"x must have shape \(rows, 6\), not \(6, 3\)"),
        (lambda: model(x.astype("float64"), b), "float32"),
        (lambda: model("x", b), "x"),
    ]:
        with pytest.raises(tv.CallError, match=problem):
            call()
    for options in {"fixed": {"columns": 1}}, {"sizes": {"columns": 1}}:
        with pytest.raises(tv.DefinitionError, match="dynamic dimensions are rows"):
            tv.from_onnx(model_of(LAYER, w=w), **options)


def test_everything_unsupported_is_named_at_once():
    proto = model_of("""(float[n] x, string[1] s, bool c) => (float[n] y) {
        a = NonZero(x)
        b = own.Mystery(x)
        d = Relu <leak=1> (x)
        y = If(c) <then_branch = t () => (float[n] r) { r = Unique(x) },
                   else_branch = e () => (float[n] q) { q = Identity(x) }>
    }""")
    listed = "NonZero, Relu with leak, Unique, own.Mystery, the type string"
    with pytest.raises(tv.DefinitionError, match=f"not supported: {listed}$"):
        tv.from_onnx(proto)
    text = "(int64[100] x) => (float[?] y) { n = ReduceMax(x) y = ConstantOfShape(n) }"
    with pytest.raises(tv.DefinitionError, match="depends on the values in x"):
        tv.from_onnx(model_of(text))


def test_damaged_files_are_errors(tmp_path, interpreted):
    whole, path = model_of(LAYER, w=normal(6, 5)), tmp_path / "layer.onnx"
    onnx.save(
        copy.deepcopy(whole), path, save_as_external_data=True, location="w", size_threshold=0
    )
    assert tv.from_onnx(path)(normal(2, 6), normal(5)).shape == (2, 5)
    (tmp_path / "w").write_bytes(b"short")
    for source in path, onnx.load(path, load_external_data=False), tmp_path / "none", tmp_path, 3:
        with pytest.raises(tv.DefinitionError):
            tv.from_onnx(source)
    data, refused = whole.SerializeToString(), 0
    for n in range(len(data)):
        for damaged in data[:n], data[:n] + bytes([data[n] ^ 1 << n % 8]) + data[n + 1 :]:
            path.write_bytes(damaged)
            try:
                tv.from_onnx(path)(normal(2, 6), normal(5))
            except tv.Error:
                refused += 1
    assert refused > len(data)


@pytest.mark.slow
def test_the_command_tunes_and_exports_a_model(tmp_path, monkeypatch, own_cores):
    monkeypatch.chdir(tmp_path)
    w, x, b = normal(6, 5), normal(3, 6), normal(5)
    onnx.save(model_of(LAYER, w=w), "layer.onnx")
    assert main(["tune", "layer.onnx", "--fix", "rows=3", "--trials", "2"]) == 0
    assert main(["export", "layer.onnx", "--fix", "rows=3", "--records", "layer.jsonl"]) == 0
    assert (
        "int layer(const float *x, const float *b, float *y);" in (tmp_path / "layer.h").read_text()
    )
    np.testing.assert_allclose(tv.load("liblayer.so")(x, b), np.maximum(x @ w + b, 0), atol=1e-5)
