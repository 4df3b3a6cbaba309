"""Cuts a graph into regions that become kernels, and the nodes that stay in PyTorch.

They take turns, which are numbered: PyTorch has the even ones. A view is never a kernel's result.
It is repeated wherever it is read, so what shares memory in PyTorch still does.
"""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import tree_leaves

from ...base.graph import postorder
from ..common.helpers import Unsupported
from .programs import Region
from .sizes import dim_of, hint, name_of, value_of
from .table import OPERATORS, dtype_of

aten = torch.ops.aten
_NUMBERS = torch.SymInt, torch.SymFloat, torch.SymBool, int, float
_MEASURES = aten.sym_size.int, aten.sym_stride.int, aten.sym_numel.default
_EMPTIES = aten.empty.memory_format, aten.empty_strided.default, aten.empty_permuted.default


def _tensors(nodes: Iterable[Node]) -> list[torch.Tensor]:
    return [x for x in tree_leaves([n.meta.get("val") for n in nodes]) if torch.is_tensor(x)]


def _is_arithmetic(node: Node) -> bool:
    """On sizes and Python's numbers, without looking at data."""
    is_number = node.op == "call_function" and isinstance(node.meta.get("val"), _NUMBERS)
    return is_number and (node.target in _MEASURES or not _tensors(node.all_input_nodes))


def changes_memory(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def device_of(graph: Graph) -> torch.device:
    """Where its kernels run: on its first CUDA device, or else the CPU."""
    return next((x.device for x in _tensors(graph.nodes) if x.is_cuda), torch.device("cpu"))


def bind_sizes(graph: Graph) -> dict[str, Node]:
    """A node for each of the sizes. Those that measure a computed tensor then use these instead."""
    found: dict[str, Node] = {}
    inputs = graph.find_nodes(op="placeholder")
    with graph.inserting_before(next(x for x in graph.nodes if x.op != "placeholder")):
        for node in inputs:
            if name := name_of(node.meta.get("val")):
                found.setdefault(name, node)
        for node in (x for x in inputs if torch.is_tensor(x.meta.get("val"))):
            for n, dim in enumerate(node.meta["val"].shape):
                if (name := name_of(dim)) and name not in found:
                    found[name] = graph.call_function(aten.sym_size.int, (node, n))
                    found[name].meta["val"] = dim
    for node in (x for x in graph.nodes if x.target in _MEASURES and x.args[0] not in inputs):
        try:
            node.target = _measure(dim_of(node.meta["val"], found), list(found))
            node.args = tuple(found.values())
        except Unsupported:
            continue
    return found


def _measure(dim: Any, names: Sequence[str]) -> Callable[..., Any]:
    def size(*values: int) -> Any:
        return value_of(dim, dict(zip(names, values, strict=True)))

    return size


def obstacle(node: Node, device: torch.device, names: Container[str]) -> str | None:
    """Why an operator stays in PyTorch, as far as that shows without translating it."""
    if node.target not in OPERATORS:
        return ""
    if any("val" not in x.meta for x in (node, *node.all_input_nodes)):
        return "PyTorch has not recorded its shapes"
    try:
        for x in _tensors([node, *node.all_input_nodes]):
            if x.device != device or x.layout != torch.strided or x.is_neg():
                return f"it has a tensor that is not a plain one on {device}"
            dtype_of(x.dtype)
            for dim in (*x.shape, *x.stride()):
                dim_of(dim, names)
    except Unsupported as error:
        return str(error)
    if node.kwargs.get("pin_memory"):
        return "it pins memory"
    for x in () if _is_view(node) else _tensors([node]):
        is_spread = any(
            hint(n) > 1 and not hint(s) for n, s in zip(x.shape, x.stride(), strict=True)
        )
        if hint(x.storage_offset()) or is_spread:
            return "its result is part of a larger array"
    return None


def _is_view(node: Node) -> bool:
    """Or something else that costs nothing."""
    if node.target is operator.getitem:
        return _is_view(node.all_input_nodes[0])
    return node.target in _EMPTIES or getattr(node.target, "is_view", False)


def is_operator(node: Node) -> bool:
    is_call = node.op == "call_function" and node.target is not operator.getitem
    return is_call and not _is_arithmetic(node)


class Partition:
    """The operators in `theirs` stay in PyTorch. They keep their order, as random ones must."""

    def __init__(self, graph: Graph, sizes: Mapping[str, Node], theirs: Container[Node]) -> None:
        self._graph, self._sizes = graph, list(sizes.values())
        self._ours: set[Node] = set()
        self._views: set[Node] = set()
        self._turns: dict[Node, int] = {}
        latest = 0
        for node in graph.nodes:
            turn = max((self._turns[x] for x in node.all_input_nodes), default=0)
            source = node.all_input_nodes[0] if node.target is operator.getitem else node
            if source in self._ours or source in self._views or _is_ours(node, theirs):
                (self._views if _is_view(node) else self._ours).add(node)
                turn |= node in self._ours
            elif is_operator(node):
                turn = latest = max(turn + turn % 2, latest)
            else:
                turn += turn % 2
            self._turns[node] = turn
        self._delay()
        members = collections.defaultdict(list)
        for node in (x for x in graph.nodes if x in self._ours):
            members[self._turns[node]].append(node)
        regions = {turn: self._region(nodes) for turn, nodes in members.items()}
        self.regions = {turn: each for turn, each in regions.items() if each.outputs}

    def _readers(self, node: Node) -> list[Node]:
        """Of it, or of its views."""
        views = postorder([node], lambda x: [y for y in x.users if y in self._views])
        return [y for x in views for y in x.users if y not in self._views]

    def _delay(self) -> None:
        """Until the first reader's turn, so that a mask or a packed weight need not be stored."""
        for node in (x for x in reversed(self._graph.nodes) if x in self._ours):
            turns = [self._turns[x] for x in self._readers(node) if x.op != "output"]
            self._turns[node] = (min(turns) - 1) | 1 if turns else self._turns[node]
        for node in (x for x in self._ours if x.target is operator.getitem):
            self._turns[node] = self._turns[node.all_input_nodes[0]]

    def _region(self, members: Sequence[Node]) -> Region:
        own = set(members)

        def sources(node: Node) -> Sequence[Node]:
            return node.all_input_nodes if node in own or node in self._views else ()

        outputs = [x for x in members if not own.issuperset(self._readers(x))]
        needed = postorder(outputs, sources)
        nodes = [x for x in needed if x in own or x in self._views]
        others = (x for x in needed if x not in own and x not in self._views)
        return Region(nodes, list(dict.fromkeys([*self._sizes, *others])), outputs)

    def module(self, root: GraphModule, calls: Mapping[int, Callable[..., Any]]) -> GraphModule:
        """With a call in the place of each region."""
        graph, copies = Graph(), dict[Node, Node]()

        def copied(node: Node) -> Node:
            for each in postorder([node], lambda x: () if x in copies else x.all_input_nodes):
                if each not in copies:
                    copies[each] = graph.node_copy(each, copies.__getitem__)
            return copies[node]

        turns = collections.defaultdict(list)
        for node in self._graph.nodes:
            is_theirs = is_operator(node) and node not in self._ours and node not in self._views
            if node.op == "placeholder" or is_theirs:
                turns[self._turns[node]].append(node)
        for turn in sorted({*turns, *self.regions}):
            for node in turns[turn]:
                copied(node)
            if region := self.regions.get(turn):
                results = graph.call_function(calls[turn], tuple(map(copied, region.inputs)))
                for n, node in enumerate(region.outputs):
                    copies[node] = graph.call_function(operator.getitem, (results, n))
        copied(self._graph.output_node())
        return GraphModule(root, graph)


def _is_ours(node: Node, theirs: Container[Node]) -> bool:
    return is_operator(node) and node not in theirs
