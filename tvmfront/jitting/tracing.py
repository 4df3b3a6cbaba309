"""Runs a function on placeholders, and notes what its result assumes about their sizes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..ast import tracer
from ..ast.expr import (
    Expr,
    LoopVariable,
    Variable,
    as_expr,
    as_index,
    binary,
    literal,
    subexpressions,
)
from ..ast.rewriting import Replacer
from ..ast.signature import operations
from ..ast.table import Op
from ..ast.tensor import Tensor, placeholder
from ..base import dtypes, trees
from ..base.errors import CallError, DefinitionError, describe
from ..base.graph import postorder
from ..base.limits import MAX_SIZE
from ..ops import shapes, updates, writes
from ..ops.arranging import transpose
from ..ops.elementwise import as_tensor, full
from ..reference.interpreter import Interpreter
from . import python_ints
from .arguments import ArrayKind, Number, Static
from .handles import DerivedHandle, VariableHandle


class Trace:
    """`values` are each argument's shape, in its layout's order, or its value."""

    def __init__(self, kinds: Sequence[Any], values: Sequence[Any], names: Sequence[str]) -> None:
        self.inputs: dict[int, Tensor | Variable] = {}
        self.arguments: list[Any] = []
        # For each size and scalar, its argument and its dimension.
        self._sources: dict[Any, tuple[int, int | None]] = {}
        self._guards: list[tuple[Expr, bytes]] = []
        # Ints that must stay in a range.
        self._ranges: dict[Expr, python_ints.Interval] = {}
        self._names = names
        # For each scalar that bounds a loop, the size that has its value.
        self._sizes: dict[Expr, Variable] = {}
        # The arguments that it writes; and for each result, which of them it is, if any.
        self.written: list[int] = []
        self.returned: list[int | None] = []
        # Whether the kernel checks that some Python int stays within int64.
        self.checks_ints = False
        # The exceptions that data decides on, and the array that their branches write.
        self.raises: list[BaseException] = []
        self.alarm = full([1], 1, "int64")
        self._to_be_used: list[tuple[Sequence[Tensor], str]] = []
        self._replaced: dict[Expr, Expr] = {}
        for n, (kind, name) in enumerate(zip(kinds, names, strict=True)):
            argument = kind.given() if isinstance(kind, Static) else self._input(n, kind, name)
            self.arguments.append(argument)
        # By the id of the node, which its handle keeps alive.
        self._handles: dict[int, Expr] = {id(x): VariableHandle(x) for x in self._sources}
        self.arguments = list(map(self.handle, self.arguments))
        self._now = self._interpreter(values)
        self._exact = {var: value.item() for var, value in self._now._variables.items()}

    def _input(self, n: int, kind: ArrayKind | Number, name: str) -> Tensor | Variable:
        if isinstance(kind, Number):
            scalar = self.inputs[n] = Variable(Op.SCALAR, name, kind.dtype)
            scalar._weak, self._sources[scalar] = kind.weak, (n, None)
            return scalar
        shape = [
            1 if one else Variable(Op.SIZE, f"{name}.shape[{dim}]")
            for dim, one in zip(kind.order, kind.ones, strict=True)
        ]
        self._sources |= {size: (n, d) for d, size in enumerate(shape) if isinstance(size, Expr)}
        op = placeholder(shape, kind.dtype, name)._op
        tensor = self.inputs[n] = dataclasses.replace(op, strided_dims=kind.strided).outputs[0]
        return transpose(tensor, inverse(kind.order))

    def run(
        self, function: Callable[..., Any], inplace: bool | None
    ) -> tuple[list[Tensor], trees.Structure]:
        """With `inplace`, the new values of the arguments that it writes follow its results.

        If it may raise, the alarm is last.
        """
        token, arguments = tracer.active.set(self), self.arguments

        def call(*given: Any) -> Any:
            result, structure = trees.flatten(function(*given))
            arrays = {n: x for n, x in enumerate(given) if isinstance(x, Tensor)}
            table = writes.table()
            self.written = [n for n, x in arrays.items() if table.value(x) is not x]
            kept = {arrays[n]: n for n in self.written if inplace}
            self.returned = [kept.get(x) if isinstance(x, Tensor) else None for x in result]
            self._structure, self._alarms = structure, [writes.current(self.alarm)]
            return [*(x for x, n in zip(result, self.returned, strict=True) if n is None), *kept]

        try:
            results = updates.called(call, arguments, self._names, inplace)
            for result in results or ([None] if inplace is None else []):
                is_ours = isinstance(result, Tensor | Expr | int | float)
                if not is_ours and not hasattr(result, "dtype"):
                    raise DefinitionError(
                        f"a jitted function must return tensors or numbers, not {describe(result)}"
                        + "; with inplace=True it may only change its arguments" * (not results)
                    )
            # A kernel needs an output.
            tensors, structure = list(map(as_tensor, results or [0])), self._structure
            needed = set(operations(tensors) if self._to_be_used else ())
            for made, complaint in self._to_be_used:
                if needed.isdisjoint(each._op for each in made):
                    raise DefinitionError(complaint)
            return tensors + self._alarms * bool(self.raises), structure
        finally:
            tracer.active.reset(token)
            self.arguments = []  # A trace outlives the objects that it was given.

    def require_apart(self, leaves: Sequence[Any]) -> None:
        """The function was traced as if a write to one argument could not change another."""
        for n in self.written:
            for m, other in enumerate(leaves):
                if m != n and _overlap(leaves[n], other):
                    raise CallError(
                        f"{self._names[n]} is written, and shares memory with {self._names[m]}; "
                        "pass a copy, or pass one array and slice it inside the function"
                    )

    def require_use(self, tensors: Sequence[Tensor], complaint: str) -> None:
        self._to_be_used.append((tensors, complaint))

    def settle(self, results: Sequence[Tensor]) -> Sequence[Tensor]:
        """Copies of them, and of `inputs`, in which dimensions that turned out equal are one."""
        if not self._replaced:
            return results
        replaced = Replacer({x: self._resolved(x) for x in self._replaced})
        self.inputs = {n: replaced(each) for n, each in self.inputs.items()}
        return list(map(replaced, results))

    def sizes_at(self, sizes: Iterable[Variable], values: Sequence[Any]) -> dict[str, int]:
        """By their names, what those of the arrays are in a call."""
        found = {size.name: self._sources[size] for size in sizes if size in self._sources}
        return {name: values[n][dim] for name, (n, dim) in found.items() if dim is not None}

    def fits(self, values: Sequence[Any]) -> bool:
        """Whether the function would do the same with these sizes and scalars."""
        interpreter = self._interpreter(values)
        if any(_value(interpreter, expr).tobytes() != value for expr, value in self._guards):
            return False
        return self.range_test(values)(values)

    def range_test(self, values: Sequence[Any]) -> Callable[[Sequence[Any]], bool]:
        """Whether no int wraps, at the sizes in `values` and the scalars in what it is given."""
        nodes = subexpressions(self._ranges)
        start = {var: x.item() for var, x in self._interpreter(values)._variables.items()}
        steps = [(x, self._ranges.get(x)) for x in nodes if x not in start or x in self._ranges]
        scalars = [(x, self._sources[x][0]) for x in nodes if self._is_a_number(x)]

        def test(given: Sequence[Any]) -> bool:
            known = start | {x: given[n] for x, n in scalars}
            for node, span in steps:
                if node not in known:
                    known[node] = python_ints.value_of(node, known)
                if span and not span[0] <= known[node] <= span[1]:
                    return False
            return True

        return test

    def may_wrap_nearby(self, values: Sequence[Any]) -> bool:
        """Whether some int might, with other int arguments of the same signs and lengths."""
        spans: dict[Expr, python_ints.Interval] = {}
        for node in subexpressions(self._ranges):
            n, dim = self._sources.get(node, (None, None))
            if n is not None and dim is not None:
                spans[node] = values[n][dim], values[n][dim]
            elif n is not None and type(values[n]) is int:
                spans[node] = python_ints.same_length(values[n])
            else:
                spans[node] = python_ints.span_of(node, spans)
            low, high = self._ranges.get(node, spans[node])
            if spans[node][0] < low or spans[node][1] > high:
                return True
        return False

    def has_ranges_of_scalars(self) -> bool:
        return any(map(self._is_a_number, subexpressions(self._ranges)))

    def _exactly(self, expr: Expr) -> Any:
        """As `peek`, but with Python's ints, which do not wrap."""
        known = self._exact
        for node in postorder([expr], lambda x: () if x in known or x._op is Op.READ else x._args):
            if node not in known:
                is_open = isinstance(node, Variable) or node._op in (Op.READ, Op.REDUCE)
                is_open = is_open or any(known[arg] is None for arg in node._args)
                known[node] = None if is_open else python_ints.value_of(node, known)
        return known[expr]

    def as_in_python(self, op: Op, operands: Sequence[object], make: Callable[[], Any]) -> Any:
        exprs = list(map(as_expr, operands))
        values = list(map(self._exactly, exprs))
        if None in values:
            return self._at_run_time(op, exprs, make())
        if op is Op.POWER and values[1] < 0:
            return make()
        low, high = dtypes.integer_range("int64")
        value = python_ints.result(op, [int(x) for x in values])
        if all(low <= x <= high for x in (*values, value)):
            if (made := make())._dtype == "int64":
                self._require_range(made, "int64")
            if op in python_ints.DIVISIONS and made._args[1]._op is not Op.CONST:
                # So a divisor of 0 has the function traced again, which raises.
                self._ranges[Expr(Op.ABSOLUTE, "int64", made._args[1:], weak=True)] = 1, -low
            return made
        for operand in exprs:
            if operand._op is not Op.CONST:
                self.look(operand)
        return value

    def _at_run_time(self, op: Op, operands: Sequence[Expr], made: Expr) -> Expr:
        """Arithmetic on a loop's ints. It is checked unless this call's sizes make it safe."""
        if made._dtype != "int64" or made._op is not op:
            return made
        last = operands[-1]
        if op is Op.POWER and not shapes.never_negative(last):
            last._not_a_number()  # The power might be a float.
        if op in python_ints.DIVISIONS and last._op is not Op.CONST:
            if not shapes.never_negative(binary(Op.SUBTRACT, last, 1)):
                return python_ints.unless(last == 0, made, "divisions of an int by zero")
        if op not in python_ints.GROWING or self._stays_in_int64(made):
            return made
        self.checks_ints = True
        return python_ints.unless(python_ints.overflows(made), made, python_ints.OVERFLOWS)

    def _stays_in_int64(self, value: Expr) -> bool:
        nodes = postorder([value], lambda x: x._bounds if isinstance(x, LoopVariable) else x._args)
        for bits in (48, 31, 20, 10, 5):
            spans: dict[Expr, python_ints.Interval] = {}
            for node in nodes:
                if node in self._sources and node._dtype == "int64":
                    most = 1 << max(bits, self._exact[node].bit_length())
                    spans[node] = 0 if node._op is Op.SIZE else -most, most
                elif isinstance(node, LoopVariable):
                    spans[node] = spans[node._bounds[0]][0], spans[node._bounds[1]][1]
                else:
                    spans[node] = python_ints.span_of(node, spans)
            if python_ints.is_safe(value, spans):
                for node in (x for x in nodes if x in self._sources and x._dtype == "int64"):
                    if node._op is Op.SCALAR or bits < 48:
                        self._narrow(node, *spans[node])
                return True
        return False

    def require_fit(self, value: object, dtype: str) -> None:
        if (now := self._exactly(expr := as_expr(value))) is not None:
            literal(now, dtype)  # Refused as the same number would be if it were written out.
            self._require_range(expr, dtype)

    def _require_range(self, expr: Expr, dtype: str) -> None:
        self._narrow(expr, *dtypes.integer_range(dtype))

    def _narrow(self, expr: Expr, low: int, high: int) -> None:
        least, most = self._ranges.get(expr, (low, high))
        self._ranges[expr] = max(low, least), min(high, most)

    def scalars_looked_at(self) -> set[int]:
        nodes = subexpressions([expr for expr, _ in self._guards])
        return {self._sources[node][0] for node in nodes if self._is_a_number(node)}

    def as_sizes(self, value: Expr) -> Any:
        for scalar in subexpressions([value]):
            is_new = (
                scalar._op is Op.SCALAR and scalar in self._sources and scalar not in self._sizes
            )
            if is_new and scalar._dtype == "int64" and 0 <= self._exact[scalar] <= MAX_SIZE:
                size = self._sizes[scalar] = Variable(Op.SIZE, f"int({scalar})")
                self._sources[size], self._exact[size] = self._sources[scalar], self._exact[scalar]
                self._now._variables[size] = self._now._variables[scalar]
                self._narrow(scalar, 0, MAX_SIZE)
        return Replacer(self._sizes)(value)

    def keywords(self, sizes: Iterable[Variable]) -> dict[str, int]:
        """The positions of the arguments that a kernel takes as sizes too, by their names."""
        return {x.name: self._sources[x][0] for x in sizes if self._is_a_number(x)}

    def _is_a_number(self, node: Expr) -> bool:
        return node in self._sources and self._sources[node][1] is None

    def handle(self, value: Any) -> Any:
        if (
            type(value) is Expr
            and value._args
            and not value._free
            and id(value) not in self._handles
        ):
            if all(map(self._is_known, subexpressions([value]))):
                self._handles[id(value)] = DerivedHandle(value)
        return self._handles.get(id(value), value)

    def _is_known(self, node: Expr) -> bool:
        """Whether this call gives it a value, if its operands have one."""
        return node in self._sources if isinstance(node, Variable) else node._op is not Op.READ

    def peek(self, value: object) -> Any:
        expr = as_expr(value)
        if expr in self._sources:
            return self._exact[expr]
        if not all(map(self._is_known, subexpressions([expr]))):
            return None
        return _value(self._now, expr).item()

    def look(self, value: object) -> Any:
        if (now := self.peek(expr := as_expr(value))) is not None:
            self._guards.append((expr, _value(self._now, expr).tobytes()))
        return now

    def equate(self, a: object, b: object) -> bool:
        a, b = as_index(a, "a dimension"), as_index(b, "a dimension")
        pair = self._resolved(a), self._resolved(b)
        if shapes.provably_equal(*pair):
            return True
        if (now := self.peek(a)) is None or now != self.peek(b):
            return False
        self.look(a == b)
        for size, other in sorted((pair, pair[::-1]), key=lambda x: -getattr(x[0], "_serial", 0)):
            if size._op is Op.SIZE and size not in set(subexpressions([other])):
                self._replaced[size] = other
                break
        return True

    def _resolved(self, expr: Expr) -> Expr:
        done: dict[Expr, Expr] = {}
        replaced = self._replaced
        for node in postorder([expr], lambda x: [replaced[x]] if x in replaced else x._args):
            if node in replaced:
                done[node] = done[replaced[node]]
                if not done[node]._args:  # So that a long chain of sizes is followed only once.
                    replaced[node] = done[node]
            elif args := tuple(done[arg] for arg in node._args):
                done[node] = Expr(node._op, node._dtype, args, node._attr, node._weak)
            else:
                done[node] = node
        return done[expr]

    def _interpreter(self, values: Sequence[Any]) -> Interpreter:
        variables = {
            var: np.array(values[n] if dim is None else values[n][dim], dtypes.to_numpy(var.dtype))
            for var, (n, dim) in self._sources.items()
        }
        return Interpreter(variables, {})


def _overlap(a: object, b: object) -> bool:
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
        return a is b
    try:
        return np.may_share_memory(a, b) and np.shares_memory(a, b, max_work=10_000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _value(interpreter: Interpreter, expr: Expr) -> np.ndarray[Any, Any]:
    with np.errstate(all="ignore"):
        return interpreter._values([expr], {})[0].data


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(order.index(n) for n in range(len(order)))
