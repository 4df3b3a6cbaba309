"""Reads a model, and turns its types, arrays and attributes into NumPy's and Python's."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, NodeProto, TensorProto

from ...base import dtypes
from ...base.arrays import Array
from ...base.errors import DefinitionError, describe
from ..common.helpers import Unsupported

# Earlier versions broadcast by attributes.
_OLDEST_OPSET = 7
# Constants of these types are widened, for the operators that only read their values.
WIDENED = {"int4": "int8", "uint4": "uint8", "int2": "int8", "uint2": "uint8"}


def load(source: object) -> onnx.ModelProto:
    if isinstance(source, onnx.ModelProto):
        model, name = source, "the model"
    elif isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        try:
            model = onnx.load(name, format="protobuf")
        except (OSError, ValueError, TypeError, DecodeError, onnx.checker.ValidationError) as error:
            raise DefinitionError(f"cannot read {name} as an ONNX model: {error}") from None
    else:
        raise DefinitionError(f"from_onnx takes a path or a ModelProto, not {describe(source)}")
    if not model.graph.output or not model.opset_import:
        raise DefinitionError(f"{name} has no outputs or no opset, so it is not an ONNX model")
    if any(isinstance(text, bytes) for text in _names(model)):
        raise DefinitionError(f"{name} is damaged: it has a name that is not valid text")
    version, newest = opsets(model.opset_import).get("", 0), onnx.defs.onnx_opset_version()
    if version > newest:
        raise Unsupported(f"{name} has opset {version}, and this onnx package stops at {newest}")
    if not 0 < version < _OLDEST_OPSET:
        return model
    try:
        return onnx.version_converter.convert_version(model, _OLDEST_OPSET)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        raise Unsupported(f"cannot update {name} from opset {version}: {error}") from None


def _names(message: Any) -> Iterator[str | bytes]:
    """Protobuf gives bytes for text that is not valid."""
    for field, value in message.ListFields():
        items = value if hasattr(value, "extend") else [value]
        if field.type == field.TYPE_STRING and field.name != "doc_string":
            yield from items
        for item in items if field.type == field.TYPE_MESSAGE else ():
            yield from [item.name] if isinstance(item, TensorProto) else _names(item)


def domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain(each.domain): each.version for each in imports}


def nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """With those of their branches and bodies."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from nested(attribute.g.node)


def printable(name: str) -> str:
    return name if name and name.isprintable() else repr(name)


def type_name(code: int) -> str:
    try:
        name = onnx.helper.tensor_dtype_to_np_dtype(code).name
    except KeyError:
        return f"number {code}"
    return "string" if name == "object" else name


def dtype_of(code: int) -> str:
    if (name := type_name(code)) not in dtypes.NAMES:
        raise Unsupported(f"the type {name} is not supported")
    return name


def code_of(dtype: str) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(dtypes.to_numpy(str(dtype)))


def array_of(tensor: TensorProto) -> Array:
    dtype = WIDENED.get(type_name(tensor.data_type)) or dtype_of(tensor.data_type)
    if tensor.data_location == TensorProto.EXTERNAL:
        raise DefinitionError(f"{tensor.name} is in another file, so pass the model's path")
    try:
        return onnx.numpy_helper.to_array(tensor).astype(dtypes.to_numpy(dtype), copy=False)
    except (ValueError, TypeError) as error:
        raise DefinitionError(f"the values of {tensor.name} are damaged: {error}") from None


def value_of(attribute: AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, list):
        return [x.decode() if isinstance(x, bytes) else x for x in value]
    if isinstance(value, TensorProto):
        return np.asarray(array_of(value))
    return value.decode() if isinstance(value, bytes) else value
