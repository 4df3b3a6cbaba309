"""GLSL, compiled by glslang. TVM's wheel has no Vulkan back end, so the printer is ours."""

from __future__ import annotations

import functools
import pathlib
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence

from tvm import ir, tirx
from tvm.ir import prim

from ..base import dtypes
from ..base.errors import BuildError, DeviceError
from ..base.target import Target
from ..directives.loops import BLOCKS, THREADS
from ..lower import ir as loops
from ..lower.passes.narrow_types import storage_type
from ..runtime import toolchain
from ..runtime.tools import run_in
from .device_statements import STATUS, UNNUMBERED, helpers_for, prim_func, shares_global_memory
from .expressions import Node

# As in native/vulkan.c.
_PUSHED_WORDS = 16
_TYPES = dtypes.IN_C | {"int32": "int", "uint32": "uint"}
_VECTORS = {"float32": "vec", "float64": "dvec"}
_VECTORS |= {f"{x}{n}": f"{x[0]}{n}vec" for x in ("int", "uint") for n in (8, 16, 64)}
_VECTORS |= {"int32": "ivec", "uint32": "uvec"}
_SYMBOLS = {
    prim.Add: "+",
    prim.Sub: "-",
    prim.Mul: "*",
    prim.Div: "/",
    prim.LShift: "<<",
    prim.RShift: ">>",
    prim.And: "&&",
    prim.Or: "||",
    prim.BitwiseAnd: "&",
    prim.BitwiseOr: "|",
    prim.BitwiseXor: "^",
    prim.LT: "<",
    prim.LE: "<=",
    prim.EQ: "==",
    prim.NE: "!=",
}
# Drivers rearrange float arithmetic unless it is `precise`, which these helpers are.
_PRECISE = {prim.Add: "tvf_add", prim.Sub: "tvf_sub", prim.Mul: "tvf_mul", prim.Div: "tvf_div"}
_EXACT = {"add": "x + y", "sub": "x - y", "mul": "x * y", "div": "x / y", "fma": "fma(x, y, z)"}
_EXACT["fabs"] = "abs(x)"
_EXACT |= {name: f"{name}(x)" for name in ("sqrt", "floor", "ceil")}
_INDICES = {tag: f"int(gl_WorkGroupID.{tag[-1]})" for tag in BLOCKS}
_INDICES |= {tag: f"int(gl_LocalInvocationID.{tag[-1]})" for tag in THREADS}
# By the text that needs them. Any shader may have a literal of 64 bits.
_EXTENSIONS = {
    "main": ("shader_explicit_arithmetic_types_int64",),
    "int8_t": ("shader_8bit_storage", "shader_explicit_arithmetic_types_int8"),
    "int16_t": ("shader_16bit_storage", "shader_explicit_arithmetic_types_int16"),
    "int64_t": ("shader_atomic_int64",),
    "spirv_execution_mode": ("spirv_intrinsics",),
}
_WIDE = "tvf_(load|store)([0-9]+)"
_HEADING = "// tvf_device_"


def source(definitions: Sequence[str]) -> str:
    """One shader after another, each under a comment that names it."""
    return "\n".join(definitions)


def images(code: str, target: Target) -> list[bytes]:
    glslang = toolchain.glslang()
    if glslang is None:
        raise DeviceError(f"cannot compile for Vulkan: {toolchain.HOW_TO_INSTALL['vulkan']}")
    made = []
    with tempfile.TemporaryDirectory(prefix="tvmfront-") as folder:
        for shader in code.split(_HEADING)[1:]:
            pathlib.Path(folder, "kernel.comp").write_text(_HEADING + shader)
            command = [glslang, "--target-env", "vulkan1.2", "-o", "kernel.spv", "kernel.comp"]
            if (done := run_in(folder, command)).returncode:
                raise BuildError(
                    f"glslang could not compile the kernel: {done.stdout.strip()[:600]}"
                )
            made.append(pathlib.Path(folder, "kernel.spv").read_bytes())
    return made


def definition(function: loops.DeviceFunction, target: Target) -> str:
    printer = _Printer()
    lines = list(printer.statement(prim_func(function, "vulkan").body, "  "))
    if function.checked and "lavapipe" in target.features:
        lines.append("  tvf_report_short_loops();")
    body = "\n".join(["void main() {", *lines, "}\n"])
    if "lavapipe" in target.features:
        body = re.sub(r"\b0\.0lf\b", "double(tvf_hidden_zero)", body)
        body = re.sub(r"\b0\.0\b", "float(tvf_hidden_zero)", body)
    declarations = [*_parameters(function, printer.vectors), *printer.shared]
    code = "\n".join(declarations) + "\n" + helpers_for(body, _helpers()) + body
    widths = [32, *[64] * ("double" in code)] if "float_controls" in target.features else []
    # SignedZeroInfNanPreserve, which GLSL has no name for.
    modes = [f"spirv_execution_mode(capabilities = [4466], 4461, {n});" for n in widths]
    sizes = "local_size_x = {}, local_size_y = {}, local_size_z = {}".format(*function.block_shape)
    code = "\n".join([*modes, f"layout({sizes}) in;", code])
    needed = [name for use, names in _EXTENSIONS.items() if use in code for name in names]
    extensions = "".join(f"#extension GL_EXT_{name} : require\n" for name in needed)
    return f"// {UNNUMBERED}\n#version 450\n{extensions}{code}"


def _parameters(
    function: loops.DeviceFunction, vectors: Collection[tuple[str, int]]
) -> Iterator[str]:
    arrays = [(f"array{n}", storage_type(x.dtype)) for n, x in enumerate(function.buffers)]
    arrays += [(STATUS, "uint32")] * function.checked
    for n, (name, dtype) in enumerate(arrays):
        widths = sorted(width for array, width in vectors if array == name)
        qualifier = "coherent " if shares_global_memory(function) else "restrict " * (not widths)
        start = f"layout(binding = {n}) {qualifier}buffer B{n}"
        yield f"{start} {{ {_TYPES[dtype]} {name}[]; }};"
        # The same memory again, as vectors.
        yield from (f"{start}_{x} {{ {_VECTORS[dtype]}{x} {name}_{x}[]; }};" for x in widths)
    if words := ", ".join(f"word{n}" for n in range(len(function.words))):
        pushed = len(function.words) <= _PUSHED_WORDS
        kind = "(push_constant) uniform" if pushed else f"(binding = {len(arrays)}) readonly buffer"
        yield f"layout{kind} Words {{ int64_t {words}; }};"


@functools.cache
def _helpers() -> dict[str, str]:
    """Each paragraph of the file defines the helper that it names first."""
    text = pathlib.Path(__file__).with_name("helpers.glsl").read_text()
    paragraphs = [re.sub(r"^ *//.*\n", "", x + "\n", flags=re.M) for x in text.split("\n\n")]
    helpers = {re.findall(r"tvf_\w+", each)[0]: each for each in paragraphs if each.strip()}
    for name, arity in re.findall(r"^(?:precise )?double (tvf_\w+)\((.*?)\)", text, flags=re.M):
        params = ["x", "y"][: arity.count(",") + 1]
        wide = f"float({name}({', '.join(f'double({x})' for x in params)}))"
        helpers.setdefault(f"{name}f", f"#define {name}f({', '.join(params)}) {wide}")
    for kind, suffix in ("float", "f"), ("double", ""):
        for name, value in _EXACT.items():
            params = [f"{kind} {x}" for x in "xyz" if re.search(rf"\b{x}\b", value)]
            name, listed = f"tvf_{name}{suffix}", ", ".join(params)
            helpers[name] = f"precise {kind} {name}({listed}) {{ return {value}; }}"
    for dtype in "int32", "uint32", "int64", "uint64":
        for op, name in ("sum", "Add"), ("min", "Min"), ("max", "Max"):
            macro = f"tvf_atomic_{op}_{dtype}"
            helpers[macro] = f"#define {macro}(place, x) atomic{name}(place, x)"
        macro = f"tvf_swap_{dtype}"
        helpers[macro] = f"#define {macro}(place, old, x) atomicCompSwap(place, old, x)"
    return helpers


def _dtype(node: Node) -> str:
    return str(node.ty.dtype)


class _Printer:
    def __init__(self) -> None:
        self.shared: list[str] = []
        # The arrays that are also read or written as vectors, with the vectors' lengths.
        self.vectors: set[tuple[str, int]] = set()

    def statement(self, node: Node, indent: str) -> Iterator[str]:
        text = _expression
        match node:
            case tirx.SeqStmt():
                for each in node.seq:
                    yield from self.statement(each, indent)
            case tirx.AttrStmt():
                yield from self.statement(node.body, indent)
            case tirx.Bind():
                yield f"{indent}{_TYPES[_dtype(node.var)]} {node.var.name} = {text(node.value)};"
            case tirx.AllocBuffer(buffer=buffer):
                array = f"{_TYPES[str(buffer.dtype)]} {buffer.name}[{buffer.shape[0].value}];"
                if buffer.scope() == "shared":
                    self.shared.append(f"shared {array}")
                else:
                    yield indent + array
            case tirx.BufferStore():
                yield f"{indent}{_element(node.buffer, node.indices)} = {text(node.value)};"
            case tirx.For(loop_var=var):
                start = f"{_TYPES[_dtype(var)]} {var.name} = 0"
                head = f"for ({start}; {var.name} < {text(node.extent)}; {var.name}++)"
                yield from self._braced(head, node.body, indent)
            case tirx.While():
                yield from self._braced(f"while ({text(node.condition)})", node.body, indent)
            case tirx.IfThenElse():
                yield from self._braced(f"if ({text(node.condition)})", node.then_case, indent)
                if node.else_case is not None:
                    yield from self._braced("else", node.else_case, indent)
            case tirx.Break():
                yield f"{indent}break;"
            case tirx.Evaluate() if found := re.match(_WIDE, text(node.value)):
                lines = self._wide(found[1] == "load", int(found[2]), *node.value.args[1:])
                yield from (indent + line for line in lines)
            case tirx.Evaluate():
                yield f"{indent}{text(node.value)};"
            case _ if not isinstance(node, tirx.DeclBuffer):
                raise TypeError(f"cannot print {type(node).__name__} as GLSL")

    def _wide(self, loads: bool, count: int, to: Node, source: Node) -> Iterator[str]:
        """Moves vectors of up to four elements if they are aligned, and otherwise each element."""
        array, own = (source, to) if loads else (to, source)
        name, width, first = array.source.name, min(count, 4), own.indices[0].value
        self.vectors.add((name, width))
        cells = [f"{own.source.name}[{first + n}]" for n in range(count)]
        kind = f"{_VECTORS[str(array.source.dtype)]}{width}"
        yield f"{{ uint at = uint({_expression(array.indices[0])}); if (at % {width}u == 0u) {{"
        for n in range(0, count, width):
            vector, lanes = f"{name}_{width}[at / {width}u + {n // width}u]", cells[n : n + width]
            if loads:
                yield f"  {kind} wide{n} = {vector};"
                yield from (f"  {cell} = wide{n}[{lane}];" for lane, cell in enumerate(lanes))
            else:
                yield f"  {vector} = {kind}({', '.join(lanes)});"
        yield "} else {"
        for n, cell in enumerate(cells):
            ends = cell, f"{name}[at + {n}u]"
            yield "  {} = {};".format(*(ends if loads else ends[::-1]))
        yield "} }"

    def _braced(self, head: str, body: Node, indent: str) -> Iterator[str]:
        yield f"{indent}{head} {{"
        yield from self.statement(body, indent + "  ")
        yield f"{indent}}}"


def _element(buffer: Node, indices: Sequence[Node]) -> str:
    """One array is limited to 2**32 bytes."""
    (index,) = indices
    text = _expression(index)
    return f"{buffer.name}[{text}]" if _dtype(index) == "int32" else f"{buffer.name}[uint({text})]"


def _expression(node: Node) -> str:
    kind, text = type(node), _expression
    if kind in _SYMBOLS:
        a, b = node.a, node.b
        is_float, suffix = dtypes.is_float(_dtype(a)), "f" * (_dtype(a) == "float32")
        if is_float and kind is prim.EQ and a.same_as(b):
            return f"(!isnan({text(a)}))"
        if is_float and kind in _PRECISE:
            return f"{_PRECISE[kind]}{suffix}({text(a)}, {text(b)})"
        return f"({text(a)} {_SYMBOLS[kind]} {text(b)})"
    match node:
        case ir.Var():
            return _INDICES.get(node.name) or str(node.name)
        case prim.IntImm() if _dtype(node) == "bool":
            return "true" if node.value else "false"
        case prim.IntImm():
            return f"{node.value}{'l' * (_dtype(node) == 'int64')}"
        case prim.FloatImm():
            return f"{node.value!r}{'lf' * (_dtype(node) == 'float64')}"
        case prim.Cast() if (_dtype(node.value), _dtype(node)) == ("int32", "int64"):
            return f"tvf_long({text(node.value)})"
        case prim.Cast():
            return f"{_TYPES[_dtype(node)]}({text(node.value)})"
        case prim.Min() | prim.Max():
            return f"{kind.__name__.lower()}({text(node.a)}, {text(node.b)})"
        case prim.Not() | prim.BitwiseNot():
            return f"({'!' if kind is prim.Not else '~'}{text(node.a)})"
        case ir.Call():
            name, *args = node.args
            return f"{name.value}({', '.join(map(text, args))})"
    return _element(node.source, node.indices)
