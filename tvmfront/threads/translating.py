"""Follows a Python function's branches and loops into a recording. Python runs the rest of it.

A variable is an expression for as long as possible, so that indices can be proved in bounds. It
gets a cell of memory where two branches give it different values, or a loop changes it.
"""

from __future__ import annotations

import ast
import contextlib
import inspect
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..ast import thread_code as code
from ..ast.expr import Expr, Variable, as_condition, as_expr, as_index
from ..ast.functions import where
from ..ast.table import Op
from ..base.errors import DefinitionError, describe
from .expressions import (
    OPERATORS,
    Operators,
    SourceRewriter,
    SymbolicRange,
    is_dynamic,
    is_number,
    joint_type,
)
from .recording import ArrayProxy, Recorder

_PLAIN = ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Pass
_ITEM, _UNSET = "<item>", object()


def parse(function: Callable[..., Any]) -> ast.FunctionDef:
    try:
        lines, first = inspect.getsourcelines(function.__code__)
        indented = lines[0][0].isspace()
        tree = ast.parse("if 1:\n" * indented + "".join(lines))
    except (OSError, SyntaxError) as error:
        raise DefinitionError(
            f"a thread kernel is made from its source, and that of {function.__name__} cannot be "
            f"read ({error}); define it with def, in a file or a notebook"
        ) from None
    ast.increment_lineno(tree, first - 1 - indented)
    found = next((x for x in ast.walk(tree) if isinstance(x, ast.FunctionDef)), None)
    if found is None or found.name != function.__code__.co_name:
        raise DefinitionError(
            f"a thread kernel is defined with def, and {function.__name__} is not"
        )
    for node in (x for statement in found.body for x in ast.walk(statement)):
        allowed = *_PLAIN, ast.If, ast.For, ast.While, ast.Break, ast.Continue, ast.Return
        unknown = isinstance(node, ast.stmt) and not isinstance(node, allowed)
        if unknown or isinstance(node, ast.NamedExpr | ast.Yield | ast.YieldFrom):
            problem = f"`{ast.unparse(node).splitlines()[0]}`"
        elif isinstance(node, ast.Return) and node.value:
            problem = "a return with a value; write results to an argument"
        elif isinstance(node, ast.For | ast.While) and node.orelse:
            problem = "a loop with an else"
        else:
            continue
        location = f"{function.__code__.co_filename}:{getattr(node, 'lineno', first)}"
        raise DefinitionError(f"{location}: a thread kernel cannot have {problem}")
    found.body = [SourceRewriter().visit(statement) for statement in found.body]
    return found


class _Cell(NamedTuple):
    array: code.ThreadArray
    weak: bool
    # What it held before the loop that changes it.
    first: object = 0


class _Exits(NamedTuple):
    """Of a loop or of the kernel: whether the rest of this pass is skipped, and all later ones."""

    skipped: code.ThreadArray
    stopped: code.ThreadArray


class _Widened(Exception):
    """A loop has given a variable a value that its cell cannot hold, so it must start again."""


class Translator:
    def __init__(
        self, function: Callable[..., Any], arguments: Mapping[str, Any], recorder: Recorder
    ) -> None:
        source = function.__code__
        self._recorder, self._file = recorder, source.co_filename
        own = {*source.co_varnames, *source.co_cellvars}
        self._names = {k: v for k, v in function.__globals__.items() if k not in own}
        for name, cell in zip(source.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # It has not been assigned yet.
                self._names[name] = cell.cell_contents
        self._names |= {**arguments, OPERATORS: Operators(recorder)}
        self._cells: dict[str, _Cell] = {}
        # For each variable that cannot be used, why not.
        self._lost: dict[str, str] = {}
        self._exits = [self._new_exits()]
        # For each break, continue or return so far, the depth of what it leaves.
        self._left: list[int] = []

    def block(self, statements: Sequence[ast.stmt]) -> bool:
        """Returns whether a thread can reach its end, which is then where the recorder writes."""
        return all(map(self._statement, statements))

    def _statement(self, node: ast.stmt) -> bool:
        if isinstance(node, ast.If):
            return self._if(node)
        if isinstance(node, ast.While):
            return self._loop(node, None)
        if isinstance(node, ast.For):
            items = self._run(node.iter)
            if isinstance(items, range | SymbolicRange):
                return self._loop(node, SymbolicRange(items.start, items.stop, items.step))
            return self._written_out(node, items)
        if isinstance(node, _PLAIN):
            self._run(node)
            return True
        depth = 0 if isinstance(node, ast.Return) else len(self._exits) - 1
        for exits in self._exits[depth:]:
            for flag in exits[: 1 if isinstance(node, ast.Continue) else 2]:
                self._recorder.write(flag, (), True)
        self._left.append(depth)
        return False

    def _run(self, node: ast.stmt | ast.expr) -> Any:
        """By Python itself, with the user's own file and lines in any traceback."""
        try:
            if isinstance(node, ast.expr):
                return eval(compile(ast.Expression(node), self._file, "eval"), self._names)
            exec(compile(ast.Module([node], []), self._file, "exec"), self._names)
        except NameError as error:
            if error.name not in self._lost:
                raise
            raise self._error(node, f"{error.name} {self._lost[error.name]}") from None
        for name in _assigned([node]):
            value = self._names.get(name)
            if isinstance(value, ArrayProxy) and value._array.name in ("shared", "local"):
                value._array.name = name
            if cell := self._cells.get(name):
                if not is_number(value):
                    raise self._error(node, f"{name} must stay a number, not {describe(value)}")
                so_far = Expr(Op.CONST, cell.array.dtype, (), 0, cell.weak)
                needed = joint_type([value, cell.first, so_far])
                if needed != (cell.array.dtype, cell.weak):
                    raise _Widened(cell, name, needed)
                self._recorder.write(cell.array, (), value)
        return None

    def _error(self, node: ast.stmt | ast.expr, text: str) -> DefinitionError:
        return DefinitionError(f"{self._file}:{node.lineno}: {text}")

    @contextlib.contextmanager
    def _leaving_objects_alone(self, node: ast.stmt) -> Iterator[None]:
        """Python runs a branch or a loop's body just once, whatever the threads will do."""
        used = dict.fromkeys(x.id for x in ast.walk(node) if isinstance(x, ast.Name))
        held = {name: self._names.get(name) for name in used}
        before = {name: _contents(value) for name, value in held.items()}
        yield
        for name, value in held.items():
            if list(map(id, _contents(value))) != list(map(id, before[name])):
                raise self._error(
                    node,
                    f"this branch or loop changes {name}, a Python object from outside it; keep "
                    "the values in variables or in threads.local",
                )

    def _restore(self, names: Mapping[str, Any]) -> None:
        """In place, since lambdas and comprehensions hold on to the dict."""
        self._names.clear()
        self._names |= names

    def _lose(self, name: str, why: str) -> None:
        self._names.pop(name, None)
        self._lost[name] = why

    def _reload(self, names: Iterable[str]) -> None:
        for name in names:
            if cell := self._cells.get(name):
                self._names[name] = self._recorder.load(cell.array, weak=cell.weak)

    def _new_cell(self, name: str, dtype: str, weak: bool) -> _Cell:
        return _Cell(self._recorder.array(name, (), dtype, "private"), weak)

    def _new_exits(self) -> _Exits:
        exits = _Exits(*(self._new_cell(name, "bool", False).array for name in _Exits._fields))
        for flag in exits:
            self._recorder.write(flag, (), False)
        return exits

    def _branch(self, test: object) -> code.Branch:
        self._recorder.add(branch := code.Branch(self._recorder.pure(as_condition(test)), [], []))
        return branch

    def _skip_if_left(self, since: int) -> None:
        if self._left[since:]:
            skipped = self._recorder.load(self._exits[-1].skipped)
            self._recorder.out = self._branch(skipped).otherwise

    def _if(self, node: ast.If) -> bool:
        if not is_dynamic(test := self._run(node.test)):
            return self.block(node.body if test else node.orelse)
        recorder, branch, before = self._recorder, self._branch(test), dict(self._names)
        outside, since, ends = recorder.out, len(self._left), []
        for statements, out in (node.body, branch.body), (node.orelse, branch.otherwise):
            self._restore(before)
            recorder.out = out
            with self._leaving_objects_alone(node):
                goes_on = self.block(statements)
            if goes_on:
                ends.append((dict(self._names), recorder.out))
        if len(ends) < 2:  # What follows belongs to the branch that goes on, and has its facts.
            for names, recorder.out in ends:
                self._restore(names)
            return bool(ends)
        for name in _assigned([node]):
            values = [names.get(name, _UNSET) for names, _ in ends]
            if values[0] is values[1]:
                continue
            if not all(map(is_number, values)):
                why = f"is not a number after both branches of the if on line {node.lineno}"
                self._lose(name, why)
                continue
            if (cell := self._cells.get(name)) is None:
                cell = self._new_cell(name, *joint_type(values))
                for value, (_, recorder.out) in zip(values, ends, strict=True):
                    recorder.write(cell.array, (), value)
            recorder.out = outside
            self._names[name] = recorder.load(cell.array, weak=cell.weak)
        recorder.out = outside
        self._skip_if_left(since)
        return True

    def _written_out(self, node: ast.For, items: Iterable[object]) -> bool:
        if any(isinstance(each, ast.Break | ast.Continue) for each in _own_exits(node.body)):
            raise self._error(node, "break and continue need a while loop, or one over a range")
        return all(self._assign(node.target, item) and self.block(node.body) for item in items)

    def _assign(self, target: ast.expr, value: object) -> bool:
        self._names[_ITEM] = value
        assignment = ast.copy_location(ast.Assign([target], ast.Name(_ITEM, ast.Load())), target)
        return self._statement(ast.fix_missing_locations(assignment))

    def _loop(self, node: ast.For | ast.While, span: SymbolicRange | None) -> bool:
        recorder, before, outer = self._recorder, dict(self._names), self._cells
        outside, length, arrays = recorder.out, len(recorder.out), len(recorder.memory)
        changed, since, depth = _assigned([node]), len(self._left), len(self._exits)
        numbers = [x for x in changed if x not in outer and is_number(before.get(x))]
        types = {x: joint_type([before[x]]) for x in numbers}
        while True:
            own = {x: self._new_cell(x, *types[x])._replace(first=before[x]) for x in numbers}
            self._cells = outer | own
            try:
                for name, cell in own.items():
                    recorder.write(cell.array, (), before[name])
                self._forget(changed, node)
                with self._leaving_objects_alone(node):
                    self._passes(node, span, changed)
                break
            except _Widened as widened:
                cell, name, types_needed = widened.args
                if own.get(name) is not cell:
                    raise
                types[name], recorder.out = types_needed, outside
                del outside[length:], recorder.memory[arrays:]
                del self._left[since:], self._exits[depth:]
                self._restore(before)
        recorder.out = outside
        self._restore(before)
        self._forget(changed, node)
        self._reload(changed)
        self._cells = outer
        self._left[since:] = [each for each in self._left[since:] if each < depth]
        self._skip_if_left(since)
        return True

    def _forget(self, changed: Iterable[str], loop: ast.stmt) -> None:
        for name in [name for name in changed if name not in self._cells]:
            self._lose(
                name,
                f"is assigned in the loop on line {loop.lineno}, and only a variable that is a "
                "number before a loop keeps its value from pass to pass, or afterwards",
            )

    def _passes(
        self, node: ast.For | ast.While, span: SymbolicRange | None, changed: list[str]
    ) -> None:
        recorder, body, item = self._recorder, list[code.ThreadStatement](), None
        self._exits.append(exits := self._new_exits())
        low, high = self._counted(node, span) if span is not None else (as_expr(0), as_expr(0))
        may_stop = any(isinstance(x, ast.Break | ast.Return) for x in _own_exits(node.body))
        if span is not None and not may_stop:
            item = Variable(Op.INDEX, "i", bounds=(recorder.pure(low), recorder.pure(high)))
            recorder.add(code.ForRange(item, body))
            recorder.out = body
            self._reload(changed)
        else:
            counter = self._new_cell("i", "int64", True).array
            recorder.write(counter, (), low)
            recorder.add(code.RepeatUntil(body, exits.stopped))
            recorder.out = body
            self._reload(changed)
            item = recorder.load(counter, weak=True)
            recorder.write(counter, (), item + 1)
            test = self._run(node.test) if isinstance(node, ast.While) else item < high
            branch = self._branch(test if is_dynamic(test) else bool(test))
            recorder.out = branch.otherwise
            recorder.write(exits.stopped, (), True)
            recorder.out = branch.body
        recorder.write(exits.skipped, (), False)
        if span is not None and isinstance(node, ast.For):
            self._assign(node.target, item if _is_one(span.step) else span.start + item * span.step)
        self.block(node.body)
        self._exits.pop()

    def _counted(self, node: ast.stmt, span: SymbolicRange) -> tuple[Expr, Expr]:
        """Bounds for a counter. With a step of 1, the counter is the item itself."""
        given = span.start, span.stop, span.step
        start, stop, step = (as_index(each, "an argument of range") for each in given)
        if _is_one(span.step):
            return start, stop
        up, down = (stop - start + step - 1) // step, (start - stop - step - 1) // -step
        if isinstance(span.step, int):
            if not span.step:
                raise self._error(node, "the step of a range cannot be 0")
            return as_expr(0), up if span.step > 0 else (start - stop - span.step - 1) // -span.step
        return as_expr(0), where(step > 0, up, down)


def _contents(value: object) -> list[object]:
    """It, and all that is in it if it is one of Python's containers."""
    found, seen = [value], set()
    for item in found:
        if isinstance(item, list | tuple | set | dict | deque) and id(item) not in seen:
            seen.add(id(item))
            found += [*item, *(item.values() if isinstance(item, dict) else ()), None]
    return found


def _is_one(step: object) -> bool:
    return isinstance(step, int) and step == 1


def _assigned(nodes: Iterable[ast.AST]) -> list[str]:
    found, pending = dict[str, None](), list(nodes)
    for node in pending:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            found[node.id] = None
        elif not isinstance(node, ast.comprehension):
            pending += ast.iter_child_nodes(node)
    return list(found)


def _own_exits(body: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements that leave a pass of the loop with this body."""
    for node in body:
        if isinstance(node, ast.If):
            yield from _own_exits([*node.body, *node.orelse])
        elif isinstance(node, ast.For | ast.While):
            yield from (x for x in _own_exits(node.body) if isinstance(x, ast.Return))
        elif not isinstance(node, _PLAIN):
            yield node
