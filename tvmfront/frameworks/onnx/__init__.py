"""`tv.from_onnx`. Only this module can be imported without the `onnx` package."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ...base.errors import DefinitionError
from ...runtime.devices import TargetLike

if TYPE_CHECKING:
    from onnx import ModelProto

    from .model import Model


def from_onnx(
    model: str | os.PathLike[str] | ModelProto,
    *,
    fixed: Mapping[str, Any] | None = None,
    target: TargetLike = "cpu",
    records: str | os.PathLike[str] | None = None,
    sizes: Mapping[str, int] | None = None,
) -> Model:
    """An ONNX model as a function, which is compiled at its first call.

    `fixed` gives values to some of its dynamic dimensions and inputs, by name. `target`, `records`
    and `sizes` are as for `tv.build`.
    """
    if importlib.util.find_spec("onnx") is None:
        raise DefinitionError("tv.from_onnx needs the onnx package; pip install onnx")
    from .model import Model

    return Model(model, {} if fixed is None else fixed, target, records, sizes)
