"""One module for each library, with its builders in a table called `WORKLOADS`.

Nothing here imports a library, so a worker's process holds only its own.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module

from benchmarks.cases import Builder


@dataclass(frozen=True)
class Library:
    title: str
    module: str
    distribution: str = ""


LIBRARIES = {
    "floor": Library("Floor", "benchmarks.libraries.floor"),
    "fanin": Library("fanin", "benchmarks.libraries.fanin", "fanin"),
    "langgraph": Library("LangGraph", "benchmarks.libraries.langgraph", "langgraph"),
    "burr": Library("Burr", "benchmarks.libraries.burr", "apache-burr"),
    "pydantic-graph": Library("pydantic-graph", "benchmarks.libraries.pydantic_graph", "pydantic-graph"),
    "agent-framework": Library("Agent Framework", "benchmarks.libraries.agent_framework", "agent-framework-core"),
}
PEERS = [name for name in LIBRARIES if name not in ("floor", "fanin")]


def builders(module: str, kind: str) -> Mapping[str, Builder]:
    """A library's builders for one kind of case, by variant. A lone builder's variant is the empty string."""
    found = import_module(module).WORKLOADS.get(kind, {})
    return found if isinstance(found, Mapping) else {"": found}
