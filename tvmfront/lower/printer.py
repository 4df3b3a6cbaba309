"""The loop IR as text that reads like Python. The same IR always gives the same text.

An array is flat, and `A[i, when(c)]` is masked by `c`. Names such as `_1` stand for what the next
statement uses more than once. Other names are numbered only where two are in scope together.
"""

from __future__ import annotations

import itertools
import keyword
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..analysis.definition import Check
from ..analysis.term import TRUE, ZERO, Term, Var, linear, walk
from ..ast.table import TABLE, Op
from ..base import dtypes
from . import ir

# A shared term gets a name if its text is longer than the first, and any term past the second.
_LONGEST_REPEATED, _LONGEST_TERM = 16, 60
# How tightly each kind of text binds.
_EITHER, _BOTH, _NOT, _COMPARISON, _BITS, _SUM, _PRODUCT, _SIGN, _ATOM = range(9)
# By the table's precedence. All the operators on bits are alike, so that they get brackets.
_BINDS = {1: _COMPARISON, 6: _SUM, 7: _PRODUCT}
# NumPy's `//` and `%` are written as calls, since those symbols stand for index arithmetic.
_INFIX = {
    op: (op.symbol[0], _BINDS.get(op.symbol[1], _BITS))
    for op in TABLE.values()
    if op.symbol and op.arity == 2 and op not in (Op.FLOOR_DIVIDE, Op.REMAINDER)
}
_INFIX |= {Op.PRODUCT: ("*", _PRODUCT), Op.QUOTIENT: ("//", _PRODUCT), Op.MODULO: ("%", _PRODUCT)}
_LOGIC = {Op.BITWISE_AND: ("and", _BOTH), Op.BITWISE_OR: ("or", _EITHER)}
_FUNCTIONS = {Op.LEAST: "min", Op.GREATEST: "max"}
_LOOPS = {"serial": "range", "unroll": "unrolled", "vectorize": "vectorized"}


def printed(code: ir.Code | ir.Block) -> str:
    printer = _LoopPrinter()
    if not isinstance(code, ir.Code):
        printer.block(code)
    elif len(code.functions) == 1 and not code.device_functions:
        printer.block(code.functions[0].body)
    else:
        printer.functions(code)
    return "\n".join(printer.lines)


class _Text(NamedTuple):
    text: str
    binds: int = _ATOM

    def within(self, binds: int) -> str:
        return self.text if self.binds >= binds else f"({self.text})"


def _call(function: str, *args: str, **options: object) -> str:
    """Leaves out the options that are not set."""
    given = (f"{name}={value}" for name, value in options.items() if value)
    return f"{function}({', '.join((*args, *given))})"


def _list(items: Iterable[object]) -> str:
    return f"[{', '.join(map(str, items))}]"


def _constant(term: Term) -> str:
    if term.dtype == "bool":
        return str(bool(term.attr))
    short = dtypes.is_float(term.dtype) and term.dtype != "float64"
    return str(float(str(np.float32(term.attr))) if short else term.attr)


class _LoopPrinter:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._indent = ""
        self._names: dict[Var | ir.Buffer, str] = {}
        self._in_scope: set[str] = set()
        self._texts: dict[Term, _Text] = {}
        self._numbers = itertools.count(1)

    def functions(self, code: ir.Code) -> None:
        for n, (frame, begin, end, body) in enumerate(code.functions):
            self._names, self._in_scope = {}, set()
            parameters = [self._name(frame), *map(self._name, (begin, end) if n else ())]
            self._suite("def " + _call(f"task_{n - 1}" if n else "entry", *parameters), body)
        for n, each in enumerate(code.device_functions):
            self._names, self._in_scope = {}, set()
            given: list[Var | ir.Buffer] = [*each.buffers, *each.words, *each.tensor_maps]
            call = _call(
                f"device_{n}",
                *(self._bind(item, dot="_") for item in given),
                blocks=_list(map(self._name, each.blocks)),
                threads=_list(f"{self._name(x)} < {x.high + 1}" for x in each.threads),
                checked=each.checked,
            )
            self._suite(f"def {call}", each.body)

    def block(self, block: ir.Block) -> None:
        for statement in block:
            if not isinstance(statement, ir.DoUntil):
                self._prepare(ir.terms_of(statement))
            self._statement(statement)
        if not block:
            self._line("pass")

    def _line(self, text: str) -> None:
        self.lines.append(self._indent + text)

    def _suite(self, head: str, body: ir.Block, *bound: Var, until: Term | None = None) -> None:
        """`bound` are the variables that `head` has just named."""
        self._line(head + ":")
        outside, self._indent = set(self._in_scope), self._indent + "  "
        self.block(body)
        if until is not None:
            self._prepare([until])
            self._line(f"if {self._text(until)}: break")
        self._indent = self._indent[:-2]
        self._in_scope = outside - {self._names[var] for var in bound}

    def _name(self, item: Var | ir.Buffer) -> str:
        return self._names.get(item) or self._bind(item)

    def _bind(self, item: Var | ir.Buffer, dot: str = ".") -> str:
        parts = (
            "".join(c if f"v{c}".isidentifier() else "_" for c in x) for x in item.name.split(".")
        )
        name = dot.join(
            x if x[:1].isalpha() and not keyword.iskeyword(x) else "v" + x for x in parts
        )
        numbered = itertools.chain([name], (f"{name}_{n}" for n in itertools.count(2)))
        self._names[item] = name = next(x for x in numbered if x not in self._in_scope)
        self._in_scope.add(name)
        return name

    def _statement(self, statement: ir.Statement) -> None:
        text = self._text
        match statement:
            case ir.For(var, extent, body, kind, lanes, window, border, overruns, proviso):
                options: dict[str, object] = {
                    "lanes": kind == "vectorize" and lanes,
                    "border": border,
                }
                options["while_"] = proviso and text(proviso)
                loop = _call(_LOOPS[kind], text(extent), **options, overruns=overruns)
                part = f"[{text(window[0])}:{text(window[1])}]" if window else ""
                self._suite(f"for {self._bind(var)} in {loop}{part}", body, var)
            case ir.Parallel(begin, end, iterations, work, body, tiles):
                cycles = work is not ZERO and text(work)
                loop = _call("parallel", text(iterations), work=cycles, tiles=tiles and text(tiles))
                names = f"{self._bind(begin)}, {self._bind(end)}"
                self._suite(f"for {names} in {loop}", body, begin, end)
            case ir.Grid(_, blocks, extents, threads, body, slot, slots, explicit):
                shapes = _list(map(text, extents)), _list(x.high + 1 for x in threads)
                grid = _call("grid", *shapes, slots=slots and text(slots), explicit=explicit)
                groups = [blocks, threads, *([(slot,)] if slot else [])]
                names = ", ".join(_list(map(self._bind, group)) for group in groups)
                self._suite(f"for {names} in {grid}", body, *itertools.chain(*groups))
            case ir.If(condition, body, otherwise, likely):
                test = _call("likely", text(condition)) if likely else text(condition)
                self._suite(f"if {test}", body)
                if otherwise:
                    self._suite("else", otherwise)
            case ir.Store(places, values, None) if len(places) > 2:
                self._line("with values_first:")
                for place, value in zip(places, values, strict=True):
                    self._line(f"  {text(place)} = {text(value)}")
            case ir.Together(body):
                self._suite("with all_threads", body)
            case ir.DoUntil(body, until):
                self._suite("while True", body, until=until)
            case _:
                self._line(self._simple(statement))

    def _simple(self, statement: ir.Statement) -> str:
        text, name = self._text, self._name
        match statement:
            case ir.Store(places, values, atomic):
                written = ", ".join(map(text, values))
                written = _call(f"atomic_{atomic}", written) if atomic else written
                return f"{', '.join(map(text, places))} = {written}"
            case ir.Let(var, value):
                return f"{self._bind(var)} = {text(value)}"
            case ir.Allocate(buffer, shape):
                made = _call(
                    "allocate",
                    buffer.dtype,
                    _list(map(text, shape)),
                    scope=buffer.scope and f'"{buffer.scope}"',
                    accumulator=buffer.accumulator,
                    pipelined=buffer.pipelined,
                )
                return f"{self._bind(buffer)} = {made}"
            case ir.Free(buffer):
                self._in_scope.discard(name(buffer))
                return _call("free", name(buffer))
            case ir.Pointer(buffer, address):
                return f"{self._bind(buffer)} = {_call('pointer', buffer.dtype, text(address))}"
            case Check(site, failed, value, extent):
                where = {"site": text(site), "index": text(value), "extent": text(extent)}
                return _call("fail_if", text(failed), **where)
            case ir.Prefetch(place):
                return _call("prefetch", text(place))
            case ir.Note(kind, subject, value):
                return _call("note", str(kind), text(subject), text(value))
            case ir.Call(function, places, values):
                called = function if isinstance(function, str) else function.source.function
                addresses = (_call("address", text(place)) for place in places)
                return _call(called, *addresses, *map(text, values))
            case ir.RunTasks(task, iterations, work, frame, tiles):
                args = text(task), text(iterations), name(frame)
                return _call("run_tasks", *args, work=text(work), tiles=tiles and text(tiles))
            case ir.RunGroup(symbol, frame):
                return _call("run_group", f'"{symbol}"', name(frame))
            case ir.Dispatch(function, frame):
                return _call("dispatch", text(function), name(frame))
            case ir.Synchronize(scope):
                return _call("barrier", f'"{scope}"')
            case ir.Copy(destination, source, elements):
                return _call("copy", text(destination), text(source), elements=elements)
        raise TypeError(f"{type(statement).__name__} has no printed form")

    def _text(self, term: Term) -> str:
        """A place is written out in full even if it has a name as a value."""
        return (self._load(term) if term.op is Op.LOAD else self._texts[term]).text

    def _prepare(self, roots: list[Term]) -> None:
        """Works out the text of a statement's terms, and writes the lines that name some."""
        self._texts = {}
        order = walk(roots)
        # A comparison takes its sum apart, so it is the sum's atoms that it uses.
        operands = {x: [*linear(x.args[0])[0]] if x.op is Op.NONNEG else x.args for x in order}
        inner: Counter[Term] = Counter()
        whole = Counter(root for root in roots if root.op is not Op.LOAD)
        for term in reversed(order):
            inner.update(operands[term] if inner[term] or term in roots else ())
        for term in order:
            if uses := inner[term] + whole[term]:
                text = self._texts[term] = self._written(term)
                most = _LONGEST_REPEATED if uses > 1 else _LONGEST_TERM
                if term.args and len(text.text) > most and (uses > 1 or inner[term]):
                    self._texts[term] = _Text(f"_{next(self._numbers)}")
                    self._line(f"{self._texts[term].text} = {text.text}")

    def _written(self, term: Term) -> _Text:
        op = term.op
        if isinstance(term, Var):
            return _Text(f"lanes({term.lanes})" if isinstance(term, ir.Lane) else self._name(term))
        if op is Op.CONST:
            return _Text(_constant(term))
        if op is Op.ADDRESS:
            return _Text(_call("address", self._name(term.attr)))
        if op is Op.LOAD:
            return self._load(term)
        if op is Op.SUM:
            return self._sum(*linear(term))
        if op is Op.NONNEG:
            return self._comparison(*linear(term.args[0]))
        args = [self._texts[arg] for arg in term.args]
        if op is Op.INVERT and term.dtype == "bool":
            return _Text(f"not {args[0].within(_NOT)}", _NOT)
        if op is Op.NEGATIVE:
            return _Text(f"-{args[0].within(_ATOM)}", _SIGN)
        if op in _INFIX:
            symbol, binds = (term.dtype == "bool" and _LOGIC.get(op)) or _INFIX[op]
            right = _SIGN if binds == _BITS else binds + 1
            left = right if binds in (_COMPARISON, _BITS) else binds
            text = f" {symbol} ".join([args[0].within(left), *(x.within(right) for x in args[1:])])
            return _Text(text, binds) if term.attr is None else _Text(_call(term.attr, text))
        texts = [arg.text for arg in args] + ([] if term.attr is None else [repr(term.attr)])
        names = {Op.CAST: term.dtype, Op.BITS: f"bits_as_{term.dtype}", **_FUNCTIONS}
        return _Text(_call(names.get(op, op), *texts))

    def _load(self, term: Term) -> _Text:
        mask, offset = (self._texts[arg].text for arg in term.args)
        masked = "" if term.args[0] is TRUE else f", when({mask})"
        return _Text(f"{self._name(term.attr)}[{offset}{masked}]")

    def _sum(self, coefficients: dict[Term, int], constant: int) -> _Text:
        parts = [
            (k < 0, self._texts[atom].within(_PRODUCT) + (f" * {abs(k)}" if abs(k) != 1 else ""))
            for atom, k in coefficients.items()
        ]
        parts += [(constant < 0, str(abs(constant)))] if constant or not parts else []
        (negative, first), *rest = sorted(parts, key=lambda part: part[0])
        if negative:
            first = f"-({first})" if "/" in first or "%" in first else f"-{first}"
        return _Text(first + "".join(f" {'-' if minus else '+'} {x}" for minus, x in rest), _SUM)

    def _comparison(self, coefficients: dict[Term, int], constant: int) -> _Text:
        """`N - i - 1 >= 0` as `i < N`."""
        small = {atom: -k for atom, k in coefficients.items() if k < 0}
        large = {atom: k for atom, k in coefficients.items() if k > 0}
        if not small:
            return _Text(f"{self._sum(large, 0).text} >= {-constant}", _COMPARISON)
        strict = constant < 0 or not large
        gap = constant + strict
        left, right = self._sum(small, max(-gap, 0)), self._sum(large, max(gap, 0))
        return _Text(f"{left.text} {'<' if strict else '<='} {right.text}", _COMPARISON)
