"""How facts are put into words, the same in the terminal and on the page."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from ..records import Usage


def duration(seconds: float) -> str:
    for unit, size, least in (("d", 86400, 2), ("h", 3600, 2), ("min", 60, 2), ("s", 1, 1)):
        if seconds >= size * least:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds * 1000:.{1 if seconds < 0.01 else 0}f} ms"


def moment(seconds: float) -> str:
    """In the local time zone."""
    return datetime.fromtimestamp(seconds).astimezone().isoformat(" ", "seconds")


def cost(amount: float) -> str:
    return f"{amount:,.2f}" if amount >= 10 else f"{amount:.4g}"


def usage(spent: Usage) -> str:
    """Empty if nothing was reported."""
    if spent == Usage():
        return ""
    return f"cost {cost(spent.cost)}, {spent.input_tokens:,} tokens in, {spent.output_tokens:,} out"


def value(shown: Any, indent: int | None = None) -> str:
    return json.dumps(shown, ensure_ascii=False, indent=indent)


def chosen_on(fields: Sequence[str], values: Mapping[str, Any]) -> list[str]:
    return [f"{field} = {value(values[field])}" if field in values else field for field in fields]
