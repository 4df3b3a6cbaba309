"""`tvm.transform`."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from ..base.errors import BuildError

__all__ = ["PassContext"]


class PassContext(contextlib.nullcontext[None]):
    """Accepts settings for TVM's passes, which do not run here."""

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: object = None,
        disabled_pass: object = None,
        instruments: object = None,
        config: Mapping[str, object] | None = None,
    ) -> None:
        if instruments or "tir.add_lower_pass" in (config or ()):
            raise BuildError(
                "tvmfront does not run TVM's passes, so it cannot run yours among them; "
                "docs/extending.md says how to add one of its own"
            )
        super().__init__()
