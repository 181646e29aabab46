"""A model behind an OpenAI-compatible endpoint."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


class Model:
    """What nodes share about one model. Prices are for a million tokens; `token_budget` is for each run."""

    def __init__(
        self,
        name: str | None = None,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        input_price: float = 0.0,
        output_price: float = 0.0,
        tokens_per_minute: int | None = None,
        token_budget: int | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.name = name
