"""`load`: read a file and the files that it names, each once, and then build them from the innermost out."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from fanin import App, Limit, StateGraph
from fanin.tracing.names import closest

from ..mcp import MCPServer
from ..model import Model
from . import parsing
from .building import build, shared
from .format import GRAPH
from .problems import GraphFileError, Source, Where
from .scope import Scope, functions_of
from .state import demands_of

ENDINGS = (".json", ".yaml", ".yml")
MAX_NESTING = 50
MAX_REBUILT = 250_000
"""Characters of the files that are built again. Each counts as at least `_LEAST`."""
_LEAST = 250


@dataclass(eq=False)
class _File:
    source: Source
    graph: dict[str, Any] | None = None
    subgraphs: dict[str, _File] = field(default_factory=dict)
    family: set[_File] = field(default_factory=set)
    """Its subgraphs, at any depth."""
    models: dict[str, Any] = field(default_factory=dict)
    limits: dict[str, Any] = field(default_factory=dict)
    """Those that it defines."""


class _Builder:
    """Builds a file once for each line of parents that hand models or limits down to it."""

    def __init__(self, files: Collection[_File], handed: Scope) -> None:
        self._handed = handed
        self._demands = {file: demands_of(file.source) for file in files}
        self._spare = MAX_REBUILT + sum(max(_LEAST, file.source.size) for file in files)
        self._built: dict[tuple[_File, ...], tuple[StateGraph[Any] | None, App[Any] | None]] = {}
        for file in files:
            if file.graph is not None:
                file.models, file.limits = shared(file.graph, replace(handed, source=file.source))

    def build(self, file: _File, parents: tuple[_File, ...] = ()) -> tuple[StateGraph[Any] | None, App[Any] | None]:
        line = (*parents, file)
        if file.graph is None or line in self._built:
            return self._built.get(line, (None, None))
        self._spare -= max(_LEAST, file.source.size)
        if self._spare < 0:
            self._handed.source.stop("Subgraphs are used under too many sets of models and limits. Define them once.")
        givers = line if file.models or file.limits else parents
        subgraphs = {name: self.build(inner, givers)[1] for name, inner in file.subgraphs.items()}
        kin = [demands for other, demands in self._demands.items() if other in file.family or file in other.family]
        self._built[line] = build(file.graph, self._scope(line), subgraphs, kin)
        return self._built[line]

    def _scope(self, line: tuple[_File, ...]) -> Scope:
        """The outermost definition of a name counts, but a file cannot raise the budget of one inside it."""
        models: dict[str, Any] = {}
        limits: dict[str, Any] = {}
        for file in reversed(line):
            for name, model in file.models.items():
                models[name] = model.capped(models[name].token_budget) if model and models.get(name) else model
            limits |= file.limits
        handed = self._handed
        return replace(
            handed, source=line[-1].source, models={**models, **handed.models}, limits={**limits, **handed.limits}
        )


def load(
    path: str | os.PathLike[str],
    *,
    functions: Mapping[str, Any] | ModuleType | None = None,
    servers: Mapping[str, MCPServer] | None = None,
    models: Mapping[str, Model] | None = None,
    limits: Mapping[str, Limit] | None = None,
) -> StateGraph[Any]:
    """The graph in a JSON or YAML file. Raises `GraphFileError`, which lists every problem with its place.

    The file reaches only the `functions` and MCP `servers` given here, by name. `functions` also holds the classes that
    it names; a module stands for its `__all__`, or else the public functions and classes that it defines. `models` and
    `limits` come before those that the file defines under the same names, as a file's come before its subgraphs'.
    """
    handed = functions_of(functions) if isinstance(functions, ModuleType) else functions or {}
    files: dict[Path, _File] = {}
    top = _read(Path(path), files, {})
    scope = Scope(top.source, handed, servers or {}, models or {}, limits or {})
    built, _ = _Builder(files.values(), scope).build(top)
    problems = [
        problem
        for file in reversed(files.values())
        for problem in sorted(dict.fromkeys(file.source.problems), key=lambda problem: problem.line or 0)
    ]
    if problems or built is None:
        raise GraphFileError(problems)
    return built


def _read(path: Path, files: dict[Path, _File], parents: dict[Path, Path]) -> _File:
    """Add the file to `files`, after its subgraphs. `parents` are the files that are being read, by real path."""
    file = _File(Source(path))
    value = parsing.read(file.source)
    if value is not parsing.UNREADABLE:
        graph = GRAPH.check(value, (), file.source)
        file.graph = graph if isinstance(graph, dict) and isinstance(graph["nodes"], dict) else None
    if file.graph is None and not os.path.exists(path):
        files[path] = file
        return file
    parents = {**parents, path.resolve(): path}
    for name, node in file.graph["nodes"].items() if file.graph else ():
        if isinstance(node, dict) and isinstance(node.get("file"), str):
            inner = path.resolve().parent / node["file"] if path.is_symlink() else path.parent / node["file"]
            if _may_read(inner, ("nodes", name, "file"), file.source, parents):
                subgraph = file.subgraphs[name] = files.get(inner.resolve()) or _read(inner, files, parents)
                file.family |= {subgraph, *subgraph.family}
    files[path.resolve()] = file
    return file


def _may_read(path: Path, where: Where, source: Source, parents: dict[Path, Path]) -> bool:
    if not os.path.isfile(path):
        others = os.listdir(path.parent) if os.path.isdir(path.parent) and os.access(path.parent, os.R_OK) else []
        close = closest(path.name, (name for name in others if name.endswith(ENDINGS)))
        source.report(where, f"There is no file {str(path)!r}." + (f" Did you mean {close!r}?" if close else ""))
    elif path.suffix.lower() not in ENDINGS:
        source.report(where, f"A graph file's name ends in one of {', '.join(ENDINGS)}.")
    elif (real := path.resolve()) in parents:
        cycle = [*list(parents.values())[list(parents).index(real) :], path]
        source.report(where, f"A graph cannot hold itself: {' -> '.join(member.name for member in cycle)}.")
    elif len(parents) >= MAX_NESTING:
        source.report(where, f"Graph files may be nested {MAX_NESTING} deep.")
    else:
        return True
    return False
