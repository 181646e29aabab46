"""What nodes and routers return to steer a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final

START: Final = "__start__"
END: Final = "__end__"


@dataclass(slots=True)
class Send:
    """Run `node` once more in parallel, with `arg` as that step's state."""

    node: str
    arg: Any


@dataclass(slots=True, kw_only=True)
class Command[Target: str]:
    """A node's writes and its route together. `goto` replaces the node's own edges."""

    update: Mapping[str, Any] | None = None
    goto: Target | Send | Sequence[Target | Send] | None = None
