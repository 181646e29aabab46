"""The task node: one model call with typed output."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fanin import NodeSpec

from .model import Model


def task(
    prompt: str,
    *,
    output_fields: Sequence[str] | Mapping[str, Any],
    model: str | Model | None = None,
    literals: Mapping[str, Iterable[Any]] | None = None,
) -> NodeSpec:
    """A node that sends `prompt` and the state that it sees to a model, and writes `output_fields` from the answer."""
    raise NotImplementedError
