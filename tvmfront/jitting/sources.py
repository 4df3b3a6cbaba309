"""Finds the syntax tree of a function, if its file still has the text that it was compiled from."""

from __future__ import annotations

import ast
import copy
import dis
import functools
import linecache
import types
import warnings
from collections.abc import Iterator
from typing import Any

Function = ast.FunctionDef | ast.Lambda
# These depend on what was compiled together with the function.
_INCIDENTAL = ("PUSH_NULL", "EXTENDED_ARG", "NOP", "RESUME")


def tree_of(code: types.CodeType, module: dict[str, Any]) -> Function | None:
    """A copy, which the caller may change."""
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, module))
    for node in _functions(text).get((code.co_name, code.co_firstlineno), ()):
        node = copy.deepcopy(node)
        # A test runner rewrites assertions.
        is_rewritten = any(name.startswith("@") for name in code.co_varnames)
        again = compiled(node, code, code.co_freevars)
        if again and (is_rewritten or [*_meaning(again)] == [*_meaning(code)]):
            return node
    return None


def compiled(node: Function, like: types.CodeType, free: tuple[str, ...]) -> types.CodeType | None:
    """The code of a function that has the variables `free` from around it."""
    (outer,) = ast.parse(f"def outer({', '.join(free)}): pass").body
    assert isinstance(outer, ast.FunctionDef)
    bare = copy.copy(node)
    bare.args = copy.copy(node.args)
    bare.args.defaults, bare.args.kw_defaults = [], [None] * len(node.args.kw_defaults)
    if isinstance(bare, ast.FunctionDef):
        bare.decorator_list = []
        outer.body = [*[ast.Global([bare.name])] * (bare.name not in free), bare]
    else:
        outer.body = [ast.Expr(bare)]
    module = ast.fix_missing_locations(ast.Module([outer], []))
    try:
        with warnings.catch_warnings(action="ignore"):
            flags = like.co_flags & _future_flags()
            found: types.CodeType = compile(
                module, like.co_filename, "exec", flags, dont_inherit=True
            )
    except SyntaxError:
        return None
    for _ in range(2):
        found = [x for x in found.co_consts if isinstance(x, types.CodeType)][-1]
    return found


def _future_flags() -> int:
    import __future__

    return __future__.annotations.compiler_flag


@functools.lru_cache(maxsize=32)
def _functions(text: str) -> dict[tuple[str, int], list[Function]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(text)
    except (SyntaxError, ValueError):
        return {}
    found: dict[tuple[str, int], list[Function]] = {}
    for node in ast.walk(module):
        if isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef):
            for line in {node.lineno, *(each.lineno for each in node.decorator_list[:1])}:
                found.setdefault((node.name, line), []).append(node)
    return found


def _meaning(code: types.CodeType) -> Iterator[object]:
    yield code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    steps = [x for x in dis.get_instructions(code) if x.opname not in _INCIDENTAL]
    for step in steps:
        if isinstance(step.argval, types.CodeType):
            yield from _meaning(step.argval)
        elif step.opcode in dis.hasjrel:
            yield step.opname, sum(each.offset < step.argval for each in steps)
        else:
            is_set = isinstance(step.argval, frozenset)
            yield (
                step.opname.replace("METHOD", "ATTR"),
                step.argval if is_set else repr(step.argval),
            )
