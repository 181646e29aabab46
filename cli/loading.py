"""GRAPH, and the options that say what it may reach, for every command that needs the user's graph."""

import importlib
import importlib.util
import inspect
import os
import shlex
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer

from fanin import App, FaninError, StateGraph
from fanin.tracing.names import nearest
lazy from fanin import nodes
lazy from fanin.evals.playing import fresh_deps
lazy from fanin.nodes import MCPServer, load
lazy from fanin.nodes.files import functions_of

from .errors import CommandError

Graph = Annotated[
    str, typer.Argument(metavar="GRAPH", help="A JSON or YAML file, or module:attribute.", show_default=False)
]
Functions = Annotated[
    list[str] | None,
    typer.Option(
        "--functions",
        metavar="MODULE",
        help="A module or .py file whose functions the graph file may use, or MODULE:NAME for one. Repeatable.",
    ),
]
Servers = Annotated[
    list[str] | None,
    typer.Option("--mcp", metavar="NAME=COMMAND|URL", help="An MCP server that the graph file may use. Repeatable."),
]
Deps = Annotated[
    str | None,
    typer.Option(
        "--deps",
        metavar="MODULE:NAME",
        help="What nodes find in ctx.deps. A function or class is called, and a context manager entered.",
    ),
]


@asynccontextmanager
async def open_graph(
    graph: str, functions: Sequence[str] | None = None, mcp: Sequence[str] | None = None
) -> AsyncIterator[App[Any]]:
    """The compiled graph; give it a store with `using`. Its MCP servers start on first use, and end with the block."""
    servers = _servers(mcp or ())
    async with AsyncExitStack() as stack:
        for server in servers.values():
            stack.push_async_callback(server.aclose)
        if _is_file(graph):
            yield load(graph, functions=open_functions(functions or ()), servers=servers).compile()
        elif functions or mcp:
            raise CommandError(f"--functions and --mcp are for a graph file, and {graph!r} is Python.")
        else:
            yield _compiled(graph)


@asynccontextmanager
async def open_deps(reference: str | None) -> AsyncIterator[Any]:
    if reference is None:
        yield None
        return
    found = _attribute(reference)
    async with fresh_deps(found if _makes_deps(found) else lambda: found) as deps:
        yield deps


@asynccontextmanager
async def open_deps_maker(reference: str | None) -> AsyncIterator[Callable[[], Any]]:
    """For many runs. A function or a class is called for each, and an instance is entered once and shared."""
    if reference is not None and _makes_deps(found := _attribute(reference)):
        yield found
    else:
        async with open_deps(reference) as shared:
            yield lambda: nullcontext(shared)


def _makes_deps(found: Any) -> bool:
    return inspect.isroutine(found) or inspect.isclass(found)


def _is_file(graph: str) -> bool:
    if graph.endswith(".py"):
        raise CommandError(f"Say which graph in {graph} is meant, as in {graph}:graph.")
    return ":" not in graph or graph.lower().endswith((".json", ".yaml", ".yml")) or os.path.isfile(graph)


def _compiled(reference: str) -> App[Any]:
    found = _attribute(reference)
    if callable(found):
        with _users_code(f"{reference}()"):
            found = found()
    if isinstance(found, StateGraph):
        return found.compile()
    if not isinstance(found, App):
        raise CommandError(f"{reference} is a {type(found).__name__}, not a graph or a function that gives one.")
    return found


def open_functions(references: Sequence[str]) -> dict[str, Any]:
    functions: dict[str, Any] = {}
    for reference in references:
        if ":" not in reference or reference.endswith(".py"):
            found = functions_of(_module(reference))
        elif not isinstance(found := _attribute(reference), dict):
            found = {reference.rpartition(":")[2]: found}
        for name, function in found.items():
            if functions.setdefault(name, function) is not function:
                raise CommandError(f"--functions gives two things called {name!r}. Rename one.")
    return functions


def _servers(options: Sequence[str]) -> dict[str, MCPServer]:
    servers: dict[str, MCPServer] = {}
    for option in options:
        name, _, target = option.partition("=")
        if not name or not target.strip() or name in servers:
            raise CommandError("--mcp takes NAME=COMMAND or NAME=URL, and each NAME once.")
        try:
            words = target if target.startswith(("http://", "https://")) else shlex.split(target)
        except ValueError as error:
            raise CommandError(f"The command of --mcp {name} cannot be read: {error}.") from None
        servers[name] = nodes.MCPServer(words)
    return servers


def _attribute(reference: str) -> Any:
    module, _, path = reference.rpartition(":")
    if not module or not path:
        raise CommandError(f"{reference!r} must have the form module:attribute.")
    found: Any = _module(module)
    for name in path.split("."):
        if not hasattr(found, name):
            hint = nearest(name, (known for known in dir(found) if not known.startswith("_")))
            raise CommandError(f"{module} has no {path!r}. {hint}")
        found = getattr(found, name)
    return found


def _module(name: str) -> ModuleType:
    """A module that is found from the working directory, or a file, which may import its neighbours."""
    path = Path(name).absolute() if name.endswith(".py") else None
    if path is not None and not os.path.isfile(path):
        raise CommandError(f"There is no file {name!r}.")
    folder = os.getcwd() if path is None else str(path.parent)
    if folder not in sys.path:
        sys.path.insert(0, folder)
    with _users_code(f"Importing {name}"):
        return importlib.import_module(name) if path is None else _from_file(path)


def _from_file(path: Path) -> ModuleType:
    # Under its own name, by which a store knows its classes, unless another module has that.
    for name in (path.stem, f"{path.stem}_{abs(hash(path))}"):
        if name not in sys.modules:
            break
        if getattr(sys.modules[name], "__file__", None) == str(path):
            return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


@contextmanager
def _users_code(doing: str) -> Iterator[None]:
    try:
        yield
    except FaninError:
        raise
    except Exception as error:
        raise CommandError(f"{doing} raised {type(error).__name__}: {error}") from error
