"""Rewrites a function so that its loops, branches and calls go through `flow.py`.

    for i in range(n):                   def body(item):
        if x[i] < 0:                         nonlocal i, total, jump
            break                            i = item
        total += x[i]                        flow.if_(x[i] < 0, set_jump, add_to_total, site)
                                         flow.for_(flow.lazily(range)(n), body, site)

First `break`, `continue` and `return` become a flag. Then each block becomes a function, and its
site says which of the variables that it sets are read later. Run on Python's own values, the
result does what the original does.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .converting_expressions import Expressions
from .sources import Function
from .syntax import FLOW, SCOPES, at, flow_call, is_named, own_nodes

SITES, JUMP, RESULT = "_tv_sites", "_tv_jump", "_tv_result"
CONTINUE, BREAK, RETURN = 1, 2, 3
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_LOOPS = (ast.For, ast.While)
_SEE_THEIR_FRAME = {"locals", "vars", "dir", "eval", "exec"}
_CALL_AT_ONCE = ("compute", "scan", "fori_loop", "while_loop", "cond")
Block = list[ast.stmt]


class Site(NamedTuple):
    """A loop or a branch in the source."""

    location: str
    # The variables that it sets; those of them that may be read later; and those that it only
    # changes by `+=` and its kin.
    assigned: tuple[str, ...]
    live: frozenset[str]
    augmented: frozenset[str]
    # Of a loop: its variable, whether it may end early, and whether it has loops or assigns items.
    name: str = "i"
    stops: bool = False
    is_heavy: bool = False


def converted(node: Function, filename: str) -> tuple[Function, list[Site]] | None:
    """None if it uses something that depends on its own frame."""
    body: Block = [ast.Return(node.body)] if isinstance(node, ast.Lambda) else node.body
    for each in (x for statement in body for x in ast.walk(statement)):
        name = getattr(each, "id", None) or getattr(each, "attr", "")
        is_mangled = name.startswith("__") and not name.endswith("__")
        if is_mangled or (isinstance(each, ast.Name) and name in _SEE_THEIR_FRAME):
            return None
    for each in own_nodes(body):
        if isinstance(each, ast.Yield | ast.YieldFrom) or _jumps(getattr(each, "finalbody", [])):
            return None
    expressions = Expressions([x.arg for x in (*node.args.posonlyargs, *node.args.args)][:1])
    if isinstance(node, ast.Lambda):
        node.body = expressions.visit(node.body)
        return node, []
    body = _flagged(body if _always_jumps(body) else [*body, at(body[-1], ast.Return(None))])
    body = [*_code(node, f"{JUMP} = 0"), *body, *_code(node, f"return {RESULT}")]
    blocks = _Blocks(body, filename, expressions)
    # A variable that only blocks set must still be the function's own.
    declared = _code(node, f"if 0: {' = '.join(sorted(blocks.own))} = 0")
    node.body = [*blocks.declarations(node), *declared, *blocks.block(body)]
    return node, blocks.sites


def _code(model: Any, text: str) -> Block:
    """Errors in it name the first line of `model`."""
    block, line, column = ast.parse(text).body, model.lineno, model.col_offset
    for node in (x for statement in block for x in ast.walk(statement)):
        vars(node).update(lineno=line, end_lineno=line, col_offset=column, end_col_offset=column)
    return block


def _jumps(block: Sequence[ast.stmt]) -> set[type]:
    """The kinds of statement that may leave it early."""
    found: set[type] = {type(x) for x in own_nodes(block) if isinstance(x, ast.Return)}
    for node in own_nodes(block, _LOOPS):
        found |= _jumps(node.orelse) if isinstance(node, _LOOPS) else {type(node)}
    return found & {ast.Return, ast.Break, ast.Continue}


def _always_jumps(block: Block) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return _always_jumps(last.body) and _always_jumps(last.orelse)
    if isinstance(last, ast.While):
        is_endless = isinstance(last.test, ast.Constant) and bool(last.test.value)
        return is_endless and ast.Break not in _jumps(last.body)
    return isinstance(last, ast.Return | ast.Break | ast.Continue | ast.Raise)


def _unless_jumped(model: ast.AST, body: Block, otherwise: Block) -> Block:
    (test,) = _code(model, f"if {JUMP} == 0: pass")
    assert isinstance(test, ast.If)
    test.body, test.orelse = body, otherwise
    return [test] if body else otherwise


def _flagged(block: Block) -> Block:
    """Without `break`, `continue` and `return`."""
    result: Block = []
    for n, statement in enumerate(block):
        jumps, rest = _jumps([statement]), block[n + 1 :]
        if isinstance(statement, ast.If) and jumps:
            for side, other in (
                (statement.body, statement.orelse),
                (statement.orelse, statement.body),
            ):
                if _always_jumps(side):
                    other += [] if _always_jumps(other) else rest
                    rest = []
        result += _flagged_one(statement)
        if jumps:
            is_last = _always_jumps([statement])
            return result + ([] if is_last else _unless_jumped(statement, _flagged(rest), []))
    return result


def _flagged_one(node: Any) -> Block:
    if isinstance(node, ast.Return):
        value = node.value or ast.Constant(None)
        result = ast.Assign([ast.Name(RESULT, ast.Store())], value)
        return [at(node, result), *_code(node, f"{JUMP} = {RETURN}")]
    if isinstance(node, ast.Break | ast.Continue):
        return _code(node, f"{JUMP} = {BREAK if isinstance(node, ast.Break) else CONTINUE}")
    if isinstance(node, ast.Assert) and __debug__:
        (test,) = _code(node, "if not test: raise AssertionError()")
        found: Any = test
        found.test.operand, found.body[0].exc.args = node.test, [node.msg] if node.msg else []
        return [test]
    if isinstance(node, SCOPES):
        return [node]
    jumps = _jumps(getattr(node, "body", []))
    for holder in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
        for name in {"body", "orelse", "finalbody"}.intersection(vars(holder)):
            setattr(holder, name, _flagged(getattr(holder, name)))
    if isinstance(node, ast.Try) and jumps:
        node.orelse = _unless_jumped(node, node.orelse, [])
    if not isinstance(node, _LOOPS):
        return [node]

    def cleared(kind: type, flag: int, others: set[type]) -> Block:
        value = f"{FLOW}.cleared({JUMP}, {flag})" if others else "0"
        return _code(node, f"{JUMP} = {value}") if kind in jumps else []

    stops, otherwise, node.orelse = jumps - {ast.Continue}, node.orelse, []
    start = _code(node, f"{JUMP} = 0") if jumps else []
    node.body = [*copy.deepcopy(start), *node.body, *cleared(ast.Continue, CONTINUE, stops)]
    vars(node)["stops"] = bool(stops)
    after = cleared(ast.Break, BREAK, jumps & {ast.Return})
    return [*start, node, *(_unless_jumped(node, otherwise, after) if stops else otherwise)]


def _stored(roots: Iterable[ast.AST]) -> list[str]:
    """Each name as often as it is bound."""
    found = []
    for node in own_nodes(roots, _COMPREHENSIONS):
        if isinstance(node, _COMPREHENSIONS):
            found += [x.target.id for x in own_nodes([node]) if isinstance(x, ast.NamedExpr)]
        elif isinstance(node, ast.Name):
            found += [] if isinstance(node.ctx, ast.Load) else [node.id]
        elif isinstance(node, ast.alias):
            found.append((node.asname or node.name).partition(".")[0])
        elif isinstance(name := getattr(node, "name", getattr(node, "rest", None)), str):
            found.append(name)
    return found


def _read(node: ast.AST) -> set[str]:
    """The variables from around it that it may read."""
    if isinstance(node, ast.Name):
        return set() if isinstance(node.ctx, ast.Store) else {node.id}
    found = set[str]().union(*map(_read, ast.iter_child_nodes(node)))
    if isinstance(node, ast.AugAssign):
        return found.union(_stored([node.target]))
    if isinstance(node, ast.Lambda | ast.FunctionDef):
        parameters = {x.arg for x in ast.iter_child_nodes(node.args) if isinstance(x, ast.arg)}
        return (found - parameters) | _read(node.args)
    if isinstance(node, _COMPREHENSIONS):
        bound = _stored(each.target for each in node.generators)
        return found.difference(bound) | _read(node.generators[0].iter)
    return found


def _read_by_closures(body: Block) -> set[str]:
    """A function that is kept may read them at any time."""
    calls = (x for x in own_nodes(body) if isinstance(x, ast.Call))
    passed = {x for call in calls if is_named(call, _CALL_AT_ONCE) for x in ast.walk(call)}
    kept = (x for x in own_nodes(body) if isinstance(x, SCOPES) and x not in passed)
    return set[str]().union(*map(_read, kept))


class _Blocks:
    """Makes a function of each block of a loop or a branch."""

    def __init__(self, body: Block, filename: str, expressions: Expressions) -> None:
        self.sites: list[Site] = []
        self._filename, self._expressions = filename, expressions
        self._outer = {
            name: "global" if isinstance(node, ast.Global) else "nonlocal"
            for node in own_nodes(body)
            if isinstance(node, ast.Global | ast.Nonlocal)
            for name in node.names
        }
        self.own = {RESULT, *_stored(body)}.difference(self._outer)
        self._always = _read_by_closures(body)
        self._live: dict[ast.AST, set[str]] = {}
        self._live_before(body, set())

    def _live_before(self, block: Block, after: set[str]) -> set[str]:
        """Also notes what is live after each branch, and between each loop's iterations."""
        for node in reversed(block):
            if isinstance(node, ast.If):
                self._live[node] = after
                sides = (self._live_before(side, after) for side in (node.body, node.orelse))
                after = _read(node.test).union(*sides)
            elif isinstance(node, _LOOPS):
                head = node.iter if isinstance(node, ast.For) else node.test
                bound = {*_stored([node.target])} if isinstance(node, ast.For) else set()
                after = after if isinstance(node, ast.For) else after | _read(head)
                after = self._live[node] = after | (self._live_before(node.body, set()) - bound)
                self._live_before(node.body, after | {JUMP} if vars(node)["stops"] else after)
                after = after | _read(head)
            elif isinstance(node, ast.Assign):
                after = after.difference(_stored(node.targets)) | _read(node)
            else:
                after = after | _read(node)
                for inner in _blocks_of(node):
                    self._live_before(getattr(*inner), after)
        return after

    def declarations(self, model: ast.AST) -> Block:
        return _code(model, "\n".join(f"{how} {name}" for name, how in self._outer.items()))

    def block(self, block: Block) -> Block:
        return [new for statement in block for new in self._statement(statement)]

    def _statement(self, node: Any) -> Block:
        visit = self._expressions.visit
        if isinstance(node, ast.Global | ast.Nonlocal):
            return _code(node, "pass")
        if isinstance(node, ast.AnnAssign):
            bare = node.value and ast.Assign([node.target], node.value)
            return self._statement(at(node, bare or ast.Pass()))
        if isinstance(node, ast.If):
            return self._call("if_", node, [visit(node.test)], [node.body, node.orelse])
        if isinstance(node, ast.While):
            return self._call("while_", node, [], [[at(node, ast.Return(node.test))], node.body])
        if isinstance(node, ast.For):
            item = at(node, ast.Assign([node.target], ast.Name("_tv_item", ast.Load())))
            items = self._expressions.iterated(node.iter)
            return self._call("for_", node, [items], [[item, *node.body]], "_tv_item")
        before: Block = []
        if isinstance(node, ast.Try) and node.handlers:
            before = _code(node, f"{FLOW}.refuse_in_a_body('`try`')")
            for handler in node.handlers:
                handler.body[:0] = _code(handler, f"{FLOW}.pass_on_a_refusal()")
        elif isinstance(node, ast.Raise) and not node.exc:
            before = _code(node, f"{FLOW}.refuse_in_a_body('`raise`')")
        elif shared := sorted(self._outer.keys() & _stored([node])):
            before = _code(
                node, f"{FLOW}.refuse_in_a_body('setting the outer variable {shared[0]}')"
            )
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            before = _code(node, f"{FLOW}.changed({node.target.id})")
        if isinstance(node, SCOPES):
            return [*before, node]
        inner = {place: getattr(*place) for place in _blocks_of(node)}
        for place in inner:
            setattr(*place, [])
        visit(node)
        if isinstance(node, ast.Raise) and node.exc:
            node.exc = flow_call(node, "raised", node.exc)
        for place, block in inner.items():
            setattr(*place, self.block(block))
        return [*before, node]

    def _call(
        self, how: str, node: Any, args: list[ast.expr], blocks: list[Block], parameter: str = ""
    ) -> Block:
        inside = [statement for block in blocks for statement in block]
        stored = [name for name in _stored(inside) if name in self.own]
        augmented = _stored(x.target for x in own_nodes(inside) if isinstance(x, ast.AugAssign))
        stops = vars(node).get("stops", False)
        site = Site(
            f"{self._filename}:{node.lineno}",
            assigned := tuple(sorted(set(stored))),
            frozenset(self._live[node] | self._always).intersection(assigned),
            frozenset(x for x in assigned if stored.count(x) == augmented.count(x)),
            getattr(getattr(node, "target", None), "id", "step"),
            stops,
            any(map(_is_heavy, own_nodes(inside))),
        )
        self.sites.append(site)
        number, result = len(self.sites) - 1, list[ast.stmt]()
        for n, block in enumerate(blocks):
            shared = f"nonlocal {', '.join(assigned)}" if assigned else "pass"
            (function,) = _code(node, f"def _tv_block_{number}_{n}({parameter}): {shared}")
            assert isinstance(function, ast.FunctionDef)
            function.body += [*self.declarations(node), *self.block(block)]
            result.append(function)
            args.append(ast.Name(function.name, ast.Load()))
        (call,) = _code(node, f"{FLOW}.{how}({SITES}[{number}])")
        assert isinstance(call, ast.Expr) and isinstance(call.value, ast.Call)
        call.value.args += args
        return [*result, call]


def _blocks_of(node: Any) -> list[tuple[Any, str]]:
    holders = (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ()))
    names = () if isinstance(node, SCOPES) else ("body", "orelse", "finalbody")
    return [(holder, name) for holder in holders for name in names if hasattr(holder, name)]


def _is_heavy(node: ast.AST) -> bool:
    is_item = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
    return is_item or isinstance(node, _LOOPS)
