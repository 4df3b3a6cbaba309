"""Translates a graph node by node, and finds beforehand what has no translation."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

import tvmfront as tv

from ...ast.tensor import Tensor
from ...base import dtypes
from ...base.errors import DefinitionError, Error, attributed_to
from ..common.assumptions import NeedsValues
from ..common.helpers import Unsupported
from ..common.layouts import in_their_layout
from . import (  # noqa: F401  They fill in the table.
    arranging,
    control,
    elementwise,
    files,
    indexing,
    known,
    products,
    quantized,
    recurrent,
    reductions,
    sampling,
    table,
    windows,
)

_Scope = MutableMapping[str, Any]
_Opsets = Mapping[str, int]
# What a translation raises when a node's inputs or attributes are not what its operator takes.
_MISFITS = Error, ValueError, TypeError, LookupError, AttributeError, ArithmeticError, StopIteration
_DEEPEST_CALL = 32
_READ_WIDENED_TYPES = "DequantizeLinear", "Cast"


def _name(node: NodeProto | FunctionProto) -> str:
    own = node.op_type if isinstance(node, NodeProto) else node.name
    return f"{node.domain}.{own}" if files.domain(node.domain) else own


def _schema(node: NodeProto, opsets: _Opsets) -> Any:
    """The operator's schema, if it has a definition in terms of others."""
    domain = files.domain(node.domain)
    try:
        schema: Any = onnx.defs.get_schema(node.op_type, opsets.get(domain, 1), domain)
    except (onnx.defs.SchemaError, TypeError):
        return None
    return schema if schema.has_function or schema.has_context_dependent_function else None


class Graphs:
    """A model's graph, with its functions and its constants."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.main, self._opsets = model.graph, files.opsets(model.opset_import)
        self._functions = {(_name(each), each.overload): each for each in model.functions}
        # By their messages, which are kept so that the ids last. Every translation shares them.
        self._constants: dict[int, tuple[onnx.TensorProto, Tensor]] = {}
        found = [*self._unsupported(self.main, self._opsets)]
        for function in model.functions:
            opsets = {**self._opsets, **files.opsets(function.opset_import)}
            found += self._unsupported_nodes(function.node, opsets)
        if found:
            raise Unsupported(
                f"the model uses what is not supported: {', '.join(sorted({*found}))}"
            )

    def _unsupported(self, graph: GraphProto, opsets: _Opsets) -> Iterator[str]:
        for value in (*graph.input, *graph.output) if graph is self.main else ():
            kind, dtype = value.type.WhichOneof("value"), value.type.tensor_type.elem_type
            if kind not in ("tensor_type", None):
                yield f"{str(kind).removesuffix('_type')} inputs or outputs"
            elif dtype and files.type_name(dtype) not in dtypes.NAMES:
                yield f"the type {files.type_name(dtype)}"
        if graph.sparse_initializer:
            yield "sparse constants"
        types = {each.name: files.type_name(each.data_type) for each in graph.initializer}
        for node in files.nested(graph.node):
            allowed = files.WIDENED if node.op_type in _READ_WIDENED_TYPES else ()
            for name in (types[each] for each in node.input if each in types):
                if name not in dtypes.NAMES and name not in allowed:
                    yield f"the type {name} in {_name(node)}"
        yield from self._unsupported_nodes(graph.node, opsets)

    def _unsupported_nodes(self, nodes: Iterable[NodeProto], opsets: _Opsets) -> Iterator[str]:
        for node in nodes:
            name = _name(node)
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    yield from self._unsupported(attribute.g, opsets)
                elif attribute.HasField("t"):
                    if (dtype := files.type_name(attribute.t.data_type)) not in dtypes.NAMES:
                        yield f"the type {dtype}"
            if (name, node.overload) in self._functions:
                continue
            if operator := table.find(name, opsets.get(files.domain(node.domain), 1)):
                unknown = (x.name for x in node.attribute if x.name not in operator.parameters)
                yield from (f"{name} with {attribute}" for attribute in unknown)
            elif _schema(node, opsets) is None:
                yield name

    def outputs(self, inputs: Mapping[str, Tensor]) -> Sequence[Any]:
        return self._graph(self.main, dict(inputs), self._opsets, {}, 0)

    def _graph(
        self,
        graph: GraphProto,
        scope: _Scope,
        opsets: _Opsets,
        arguments: Mapping[str, AttributeProto],
        depth: int,
    ) -> Sequence[Any]:
        scope.update({each.name: self._constant(each) for each in graph.initializer})
        self._nodes(graph.node, scope, opsets, arguments, depth)
        return _values((each.name for each in graph.output), scope)

    def _constant(self, message: onnx.TensorProto) -> Tensor:
        """Floats are not written into the code, so that layers which differ in them share it."""
        if id(message) not in self._constants:
            values, name = files.array_of(message), files.printable(message.name)
            is_float = dtypes.is_float(dtype := values.dtype.name)
            made = (
                tv.constant(values, name=name) if is_float else known.as_tensor(values, dtype, name)
            )
            self._constants[id(message)] = message, made
        return self._constants[id(message)][1]

    def _nodes(
        self,
        nodes: Iterable[NodeProto],
        scope: _Scope,
        opsets: _Opsets,
        arguments: Mapping[str, AttributeProto],
        depth: int,
    ) -> None:
        """`arguments` are the attributes of the function that they are in."""
        for node in nodes:
            title = f"{_name(node)} node {node.name or ''.join(node.output[:1])}"
            try:
                with attributed_to(title):
                    results = self._node(node, scope, opsets, arguments, depth)
            except NeedsValues:
                raise
            except _MISFITS as error:
                kind = Unsupported if isinstance(error, Unsupported) else DefinitionError
                raise kind(f"in the {title}: {error}") from None
            for n, name in enumerate(node.output):
                if name and n >= len(results):
                    raise Unsupported(f"in the {title}: output {n} is not supported")
                if name:
                    scope[name] = results[n]

    def _node(
        self,
        node: NodeProto,
        scope: _Scope,
        opsets: _Opsets,
        arguments: Mapping[str, AttributeProto],
        depth: int,
    ) -> Sequence[Any]:
        if depth > _DEEPEST_CALL:
            raise Unsupported(f"functions and graphs nest at most {_DEEPEST_CALL} deep")
        name, inputs = _name(node), _values(node.input, scope)
        version = opsets.get(files.domain(node.domain), 1)
        given = {
            x.name: arguments.get(x.ref_attr_name) if x.ref_attr_name else x for x in node.attribute
        }
        attributes = {key: x for key, x in given.items() if x is not None}
        function = self._functions.get((name, node.overload))
        if function is not None or (operator := table.find(name, version)) is None:
            function = function or _definition(node, inputs, attributes, opsets)
            own = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
            defaults = {x.name: x for x in function.attribute_proto}
            opsets = {**opsets, **files.opsets(function.opset_import)}
            self._nodes(function.node, own, opsets, defaults | attributes, depth + 1)
            return [own.get(each) for each in function.output]

        def called(graph: GraphProto, *values: Any) -> Sequence[Any]:
            own = dict(zip((each.name for each in graph.input), values, strict=True))
            return self._graph(
                graph, collections.ChainMap(own, scope), opsets, arguments, depth + 1
            )

        options = {
            key: functools.partial(called, x.g) if x.HasField("g") else files.value_of(x)
            for key, x in attributes.items()
        }
        if "outputs" in operator.parameters:
            options["outputs"] = len(node.output)
        while inputs and inputs[-1] is None and name != "Loop":
            inputs.pop()
        translate = functools.partial(operator.translate, **options)
        made = in_their_layout(translate, inputs) if operator.is_elementwise else translate(*inputs)
        results = made if isinstance(made, tuple) else (made,)
        return [
            known.folded(x) if isinstance(x, Tensor) else x for x in results[: len(node.output)]
        ]


def _values(names: Iterable[str], scope: _Scope) -> list[Any]:
    try:
        return [scope[name] if name else None for name in names]
    except KeyError as error:
        raise DefinitionError(f"{error.args[0]} is used before any node has made it") from None


def _definition(
    node: NodeProto,
    inputs: Sequence[Any],
    attributes: Mapping[str, AttributeProto],
    opsets: _Opsets,
) -> FunctionProto:
    """ONNX's own, for the node's attributes and types."""
    if (schema := _schema(node, opsets)) is None:
        raise Unsupported("this operator is not supported")
    call = onnx.helper.make_node(node.op_type, node.input, node.output, domain=node.domain)
    for key, attribute in attributes.items():
        call.attribute.append(attribute)
        call.attribute[-1].name = key
    versions = schema.context_dependent_function_opset_versions or schema.function_opset_versions
    reached = [x for x in versions if x <= opsets.get(files.domain(node.domain), 1)]
    version = max(reached, default=min(versions))
    if schema.has_context_dependent_function:
        types = [_type_of(x).SerializeToString() for x in inputs]
        text = schema.get_context_dependent_function_with_opset_version(
            version, call.SerializeToString(), types
        )
    else:
        text = schema.get_function_with_opset_version(version)
    if not text:
        raise Unsupported("ONNX has no definition of it for these inputs")
    function: FunctionProto = FunctionProto.FromString(text)
    defaults = (each.default_value for each in schema.attributes.values())
    function.attribute_proto.extend(each for each in defaults if each.name)
    return function


def _type_of(x: object) -> onnx.TypeProto:
    if not isinstance(x, Tensor):
        return onnx.TypeProto()
    shape = [n if isinstance(n, int) else None for n in x.shape]
    return onnx.helper.make_tensor_type_proto(files.code_of(x.dtype), shape)
