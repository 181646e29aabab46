"""What a file's names stand for. Nothing is imported or started by name: there is only what the caller handed over."""

import builtins
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any

import fanin
from fanin import App, Limit, NodeSpec
from fanin.tracing.names import nearest

from ... import nodes
from .. import conditions
from ..mcp import MCPServer, MCPTool
from ..model import Model
from .format import COMPUTED
from .forms import sound
from .problems import Source, Where

HAND_OVER = "Hand it over with functions= or --functions."


def functions_of(module: ModuleType) -> dict[str, Any]:
    """Those in its `__all__`, or else the public ones that it defines. What it merely imports stays out of reach."""
    if hasattr(module, "__all__"):
        return {name: getattr(module, name) for name in module.__all__}
    return {
        name: value
        for name, value in vars(module).items()
        if not name.startswith("_")
        and (
            isinstance(value, NodeSpec | App | MCPTool)
            or (callable(value) and getattr(value, "__module__", None) == module.__name__)
        )
    }


def missing(state: Any = None, item: Any = None, error: Any = None) -> None:
    """Stands in for what was not found, so that checking can go on. A graph that holds it is never returned."""


@dataclass
class Scope:
    source: Source
    functions: Mapping[str, Any]
    servers: Mapping[str, MCPServer]
    models: Mapping[str, Model]
    limits: Mapping[str, Limit]

    @cached_property
    def classes(self) -> dict[str, type]:
        return {name: cls for name, cls in self.functions.items() if isinstance(cls, type)}

    def find[T](self, what: str, name: str, known: Mapping[str, T], where: Where, how: str) -> T | None:
        if name not in known:
            self.source.report(where, f"There is no {what} {name!r}. {nearest(name, known) if known else how}")
        return known.get(name)

    def body(self, name: str, where: Where) -> Any:
        """A function, a ready-made node or a compiled graph."""
        found = self.find("function", name, self.functions, where, HAND_OVER)
        return missing if found is None else found

    def function(self, name: str, where: Where) -> Callable[..., Any]:
        found: Callable[..., Any] = self.body(name, where)
        if callable(found):
            return found
        self.source.report(where, f"{name!r} is a {type(found).__name__}, not a function.")
        return missing

    def server(self, name: str, where: Where) -> MCPServer | None:
        return self.find("MCP server", name, self.servers, where, "Hand it over with servers= or --mcp.")

    def error(self, name: str, where: Where) -> type[Exception]:
        names = {**vars(builtins), **vars(fanin), **vars(nodes), **self.classes}
        errors = {key: cls for key, cls in names.items() if isinstance(cls, type) and issubclass(cls, Exception)}
        return self.find("error", name, errors, where, "") or type(name.replace("\0", ""), (Exception,), {})

    def computed(self, given: Any, where: Where) -> Any:
        """`{value: expression}` or `{function: name}` as a function of the state. Anything else as it is."""
        if not isinstance(given, dict) or len(given) != 1 or not given.keys() <= {"value", "function"}:
            return given
        if not sound(given := COMPUTED.check(given, where, self.source)):
            return missing
        if "value" in given:
            return conditions.expression(given["value"])
        return self.function(given["function"], (*where, "function"))

    def reader(self, given: Any, where: Where) -> Callable[[Any], Any]:
        """As `computed`, where text names a field."""
        if isinstance(given, str):
            self.source.fields[where] = given
            return conditions.expression(f"field({given[:300]!r})")
        reader: Callable[[Any], Any] = self.computed(given, where)
        return reader

    def test(self, given: Any, where: Where) -> Callable[[Any], Any]:
        """A condition, or `{function: name}`."""
        return conditions.condition(given) if isinstance(given, str) else self.reader(given, where)
