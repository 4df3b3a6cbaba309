"""Reads the printed loop IR back, as far as examples and tests need.

A name that nothing binds is a size, or if it is indexed an array of float32. A name means the same
variable wherever it is used.
"""

import ast
import functools
import textwrap

from tvmfront.analysis import algebra
from tvmfront.analysis.fusable import FUSABLE
from tvmfront.analysis.term import TRUE, ZERO, Var, const, make
from tvmfront.ast.table import Op
from tvmfront.base import dtypes
from tvmfront.lower import ir

KINDS = {"range": "serial", "unrolled": "unroll", "vectorized": "vectorize"}
OF_INDICES = {"min": algebra.least, "max": algebra.greatest}
OPERATORS = {
    ast.Add: lambda a, b: a + b,
    ast.Sub: lambda a, b: a - b,
    ast.Mult: lambda a, b: a * b,
    ast.FloorDiv: algebra.quotient,
    ast.Mod: algebra.modulo,
    ast.BitAnd: lambda a, b: make(Op.BITWISE_AND, a.dtype, a, const(b.attr, a.dtype)),
    ast.Lt: algebra.below,
    ast.GtE: lambda a, b: algebra.nonneg(a - b),
}


def parsed(text, scope=""):
    """`scope` is that of the arrays that nothing binds."""
    return Reader(scope).block(ast.parse(textwrap.dedent(text)).body)


def call_of(node):
    """The function's name, the arguments and the options; no name if `node` is not a call."""
    if not isinstance(node, ast.Call):
        return None, [], {}
    return node.func.id, node.args, {x.arg: ast.literal_eval(x.value) for x in node.keywords}


class Reader:
    def __init__(self, scope):
        self.scope, self.variables, self.buffers = scope, {}, {}
        self.lane = functools.cache(ir.Lane)

    def variable(self, node, high=2**48, **options):
        name = ast.unparse(node)
        return self.variables.setdefault(name, Var(name, (0, high), **options))

    def buffer(self, node, dtype="float32", pipelined=False, **options):
        name = ast.unparse(node)
        buffer = ir.Buffer(name, dtype, **{"scope": self.scope} | options)
        buffer.pipelined = pipelined
        return self.buffers.setdefault(name, buffer)

    def block(self, nodes):
        return tuple(map(self.statement, nodes))

    def statement(self, node):
        if isinstance(node, ast.For):
            return self.loop(node)
        if isinstance(node, ast.If):
            return ir.If(self.term(node.test), self.block(node.body), self.block(node.orelse))
        function, args, options = call_of(node.value)
        if function == "free":
            return ir.Free(self.buffer(args[0]))
        if function == "barrier":
            return ir.Synchronize(args[0].value)
        (target,) = node.targets
        if function == "allocate":
            shape = tuple(map(self.term, args[1].elts))
            buffer, size = self.buffer(target, args[0].id, **options), algebra.product(shape)
            buffer.elements = size.attr if size.op is Op.CONST else 0
            return ir.Allocate(buffer, shape)
        if function == "pointer":
            return ir.Pointer(self.buffer(target, args[0].id), self.term(args[1]))
        value = self.term(node.value)
        if isinstance(target, ast.Subscript):
            return ir.Store((self.term(target),), (value,))
        return ir.Let(self.variable(target, dtype=value.dtype), value)

    def loop(self, node):
        head, window = node.iter, None
        if isinstance(head, ast.Subscript):
            head, window = head.value, (self.term(head.slice.lower), self.term(head.slice.upper))
        function, args, options = call_of(head)
        if function == "grid":
            extents, sizes = (tuple(map(self.term, each.elts)) for each in args)
            blocks, threads = (
                tuple(self.variable(x, n.high - 1) for x, n in zip(names.elts, counts, strict=True))
                for names, counts in zip(node.target.elts, (extents, sizes), strict=True)
            )
            return ir.Grid("stage", blocks, extents, threads, self.block(node.body))
        extent = self.term(args[0])
        if function == "parallel":
            begin, end = (self.variable(x, extent.high) for x in node.target.elts)
            return ir.Parallel(begin, end, extent, ZERO, self.block(node.body))
        var, lanes = self.variable(node.target, extent.high - 1), options.get("lanes", 1)
        loop = ir.For(var, extent, self.block(node.body), KINDS[function], lanes, window)
        return loop._replace(overrun_is_unused=options.get("overruns", False))

    def term(self, node):
        match node:
            case ast.Constant(value):
                return const(value, "float32" if isinstance(value, float) else "int64")
            case ast.Name() | ast.Attribute():
                return self.variable(node, outermost=True)
            case ast.Subscript(array, ast.Tuple([offset, ast.Call(args=[mask])])):
                return self.buffer(array).at(self.term(offset), self.term(mask))
            case ast.Subscript(array, offset):
                return self.buffer(array).at(self.term(offset), TRUE)
            case ast.UnaryOp(ast.USub(), operand):
                return -self.term(operand)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return OPERATORS[type(op)](self.term(left), self.term(right))
        function, nodes, _ = call_of(node)
        if function == "dot":
            return make(Op.DOT, "int32", *map(self.term, nodes[:-1]), attr=nodes[-1].value)
        args = [self.term(each) for each in nodes]
        if function == "lanes":
            return self.lane(args[0].attr)
        if function == "fusable":
            return make(args[0].op, args[0].dtype, *args[0].args, attr=FUSABLE)
        if function in dtypes.NAMES:
            return algebra.cast(args[0], function)
        if function in OF_INDICES:
            return OF_INDICES[function](*args)
        return make(Op.named(function), args[-1].dtype, *args)
