"""A kernel's parameters, and how its sizes are found from the arrays it is given."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..base import limits
from ..base.arrays import as_size
from ..base.errors import CallError, DefinitionError, describe, listing
from ..base.graph import postorder
from ..base.snapshots import Snapshot
from .compute import compute
from .expr import Expr, Variable, subexpressions
from .reductions import as_tuple
from .table import Op
from .tensor import Operation, Tensor, unbound_message


class SizeSource(NamedTuple):
    """Dimension `dim` of parameter `parameter` is `scale * size + offset`."""

    size: int
    parameter: int
    dim: int
    scale: int
    offset: int


def checked_outputs(outputs: object) -> tuple[Tensor, ...]:
    """The outputs as distinct computed tensors: an input or a repeat is copied."""
    result: list[Tensor] = []
    seen: set[Tensor] = set()
    for tensor in as_tuple(outputs):
        if not isinstance(tensor, Tensor):
            raise DefinitionError(
                f"an output must be a tensor, not {describe(tensor)}; make one with tv.compute"
            )
        if tensor._op.captured:
            raise DefinitionError(unbound_message(tensor._op, tensor._op.captured[0]))
        needs_copy = tensor in seen or not tensor._op.is_computed
        result.append(_copy(tensor) if needs_copy else tensor)
        seen.add(tensor)
    if not result:
        raise DefinitionError("there must be at least one output")
    return tuple(result)


def _copy(tensor: Tensor) -> Tensor:
    copy: Tensor = compute(tensor.shape, lambda *i: tensor[i], name=f"{tensor.name}.copy")
    return copy


def operations(outputs: Iterable[Tensor]) -> list[Operation]:
    """Everything that `outputs` depend on, producers first."""
    return postorder([tensor._op for tensor in outputs], Operation.producers)


class Signature:
    """Inputs, then outputs, then sizes in order of first appearance in their shapes.

    `lives_in` has the placeholders that are not among `inputs`, since each arrives in the memory of
    an output. The outputs in `dense` are known to be contiguous, so they need no strides.
    """

    def __init__(
        self,
        outputs: Sequence[Tensor],
        inputs: object,
        lives_in: Mapping[Tensor, Tensor] | None = None,
        dense: Iterable[Tensor] = (),
    ) -> None:
        self.outputs = tuple(outputs)
        self.lives_in, self.dense = dict(lives_in or {}), frozenset(dense)
        self.inputs: tuple[Tensor | Variable, ...] = as_tuple(inputs)
        self.parameters = (*self.inputs, *self.outputs)
        self.operations = operations(outputs)
        self.constants = [op.outputs[0] for op in self.operations if op.data is not None]
        leaves = [node for op in self.operations for node in op.nodes() if not node._args]
        self._check_inputs(leaves)

        dims = [dim for p in self.parameters if isinstance(p, Tensor) for dim in p._op.shape]
        in_shapes = sizes_in(subexpressions(dims))
        others = sorted(set(sizes_in(leaves)).difference(in_shapes), key=lambda size: size.name)
        self.sizes = (*in_shapes, *others)
        if len(self.parameters) + len(self.sizes) > limits.MAX_ARGUMENTS:
            raise DefinitionError(
                f"a kernel is limited to {limits.MAX_ARGUMENTS} inputs, outputs and sizes together"
            )
        position = {size: n for n, size in enumerate(self.sizes)}
        self.sources = [
            SizeSource(position[form[0]], n, dim, form[1], form[2])
            for n, parameter in enumerate(self.parameters)
            if isinstance(parameter, Tensor)
            for dim, extent in enumerate(parameter._op.shape)
            if (form := _linear_form(extent))
        ]

    def snapshots(self) -> list[Snapshot]:
        """The values of `constants`."""
        return [op.data for op in self.operations if op.data is not None]

    def __str__(self) -> str:
        def text(item: Tensor | Variable) -> str:
            shape = f"[{', '.join(map(str, item.shape))}]" if isinstance(item, Tensor) else ""
            return f"{item.name}: {item.dtype}{shape}"

        return f"({', '.join(map(text, self.inputs))}) -> {', '.join(map(text, self.outputs))}"

    def _check_inputs(self, leaves: Sequence[Expr]) -> None:
        listed: set[object] = set(self.lives_in)
        for item in self.inputs:
            is_array = isinstance(item, Tensor) and item._op.kind == "placeholder"
            if not is_array and not (isinstance(item, Variable) and item._op is Op.SCALAR):
                raise DefinitionError(
                    f"inputs are made by tv.placeholder or tv.scalar, and {describe(item)} is not. "
                    "Outputs, constants and sizes are not listed"
                )
            if item in listed:
                raise DefinitionError(f"{item.name} is listed twice among the inputs")
            listed.add(item)
        needed: list[Tensor | Variable] = [
            op.outputs[0] for op in self.operations if op.kind == "placeholder"
        ]
        needed += [node for node in leaves if isinstance(node, Variable) and node._op is Op.SCALAR]
        for item in needed:
            if item not in listed:
                raise DefinitionError(f"the outputs depend on {item.name}; add it to the inputs")


def checked_sizes(sizes: Iterable[Variable], given: object) -> dict[str, int]:
    """The user's values for some of `sizes`, which are given as themselves or by name."""
    if not isinstance(given, Mapping):
        raise CallError(f'sizes must be a dict such as {{"N": 1000}}, not {describe(given)}')
    names = dict.fromkeys(size.name for size in sizes)
    values = {getattr(name, "name", name): value for name, value in given.items()}
    if unknown := [name for name in values if name not in names]:
        raise CallError(f"{unknown[0]} is not a size; the sizes are {listing(names)}")
    return {name: as_size(values[name], name) for name in names if name in values}


def sizes_in(nodes: Iterable[Expr]) -> list[Variable]:
    return [node for node in nodes if isinstance(node, Variable) and node._op is Op.SIZE]


def _linear_form(extent: Expr) -> tuple[Variable, int, int] | None:
    """`(size, a, b)` if `extent` is `a * size + b`."""
    nodes = subexpressions([extent])
    sizes = sizes_in(nodes)
    if len(sizes) != 1:
        return None
    forms: dict[Expr, tuple[int, int]] = {}
    for node in nodes:
        args = [forms[arg] for arg in node._args]
        if node._dtype != "int64":
            return None
        match node._op, args:
            case Op.SIZE, _:
                form = 1, 0
            case Op.CONST, _:
                form = 0, node._attr
            case Op.NEGATIVE, [(a, b)]:
                form = -a, -b
            case Op.ADD, [(a, b), (c, d)]:
                form = a + c, b + d
            case Op.SUBTRACT, [(a, b), (c, d)]:
                form = a - c, b - d
            case Op.MULTIPLY, [(a, b), (0, c)] | [(0, c), (a, b)]:
                form = a * c, b * c
            case _:
                return None
        if max(map(abs, form)) > limits.MAX_SIZE:
            return None
        forms[node] = form
    scale, offset = forms[extent]
    return (sizes[0], scale, offset) if scale else None
