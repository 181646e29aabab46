"""One file's `StateGraph`. A node with a problem is still added, with an empty body, so that its edges are checked."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from fanin import App, BadInput, GraphError, NodeSpec, StateGraph

from ..decision import decision
from ..demands import Demands
from ..model import Model
from .format import COMMON, KINDS
from .forms import BAD, sound
from .kinds import BUILDERS, Definition
from .options import limit_of, options_of, retry_of
from .problems import Source, Where
from .scope import Scope, missing
from .state import State
from .wiring import Wiring

MAX_MODELS = 100

# The engine gives its fixes in Python's terms.
_IN_A_FILE = {
    r"If it is a last node, add add_edge\(.*|Add add_edge\(.*": "Give it a next, or list it in end.",
    r"from START": "from start",
    r"with a router": "with a decision",
    r"StateGraph\(inputs=\[\.\.\.\]\)": "inputs",
    r"\b(each|namespace|inputs|reads|writes|first|grace|limit|destinations)=(?=[ .,])": r"\1",
}
_ABOUT_SHAPE = re.compile("is unreachable|has no exit|has no way out|is in no loop")
_ALREADY_SAID = re.compile(r"(reads|writes|each|inputs)=.*( not|must be) a field|Stall .* not a field")


async def _pass(state: Any) -> None:
    """The body of a decision whose router does the work."""


def build(
    graph: dict[str, Any], scope: Scope, subgraphs: Mapping[str, App[Any] | None], related: Sequence[Demands]
) -> tuple[StateGraph[Any], App[Any] | None]:
    """The graph, and its compiled form if that has no problems. Problems go to the scope's source."""
    nodes = _nodes(graph["nodes"], scope.source)
    wiring = Wiring(nodes, scope)
    wiring.read(graph)
    state = State(graph, nodes, scope, related)
    given = {key: value for key, value in graph.items() if sound(value)}
    built = StateGraph[Any](
        state.schema(),
        name=given.get("name", scope.source.path.stem.replace("#", "_")),
        retry=retry_of(given.get("retry"), ("retry",), scope),
        **{key: given[key] for key in ("timeout", "max_steps", "inputs", "version") if key in given},
    )
    for name, node in nodes.items():
        body = _body(Definition(name, node, scope, state), wiring, subgraphs)
        usual = body.options.get("retry") if isinstance(body, NodeSpec) else None
        built.add_node(name, body, **options_of(node, ("nodes", name), scope, wiring, usual))
    wiring.connect(graph, built)
    state.check_uses()
    try:
        return built, built.compile()
    except GraphError as error:
        for problem in error.problems:
            known = _ALREADY_SAID.search(problem) or (wiring.unsure and _ABOUT_SHAPE.search(problem))
            if not (known and scope.source.problems):
                _place(problem, nodes, scope.source)
        return built, None


def _nodes(given: dict[str, Any], source: Source) -> dict[str, Any]:
    if "END" in given:
        source.report(("nodes", "END"), "END stands for the end of a branch. Give this node another name.")
    return {name: {"type": BAD} if node is BAD else dict(node) for name, node in given.items()}


def shared(graph: dict[str, Any], scope: Scope) -> tuple[dict[str, Any], dict[str, Any]]:
    """The models and the limits that the file defines. One that has a problem is None."""
    models: dict[str, Any] = {}
    limits: dict[str, Any] = {}
    defined = graph["models"] if isinstance(graph.get("models"), dict) else {}
    if len(defined) > MAX_MODELS:
        scope.source.stop(f"A file may define {MAX_MODELS} models.")
    for name, given in defined.items():
        try:
            models[name] = Model(**given) if sound(given) else None
        except BadInput as error:
            scope.source.report(("models", name), str(error))
    for name, given in graph["limits"].items() if isinstance(graph.get("limits"), dict) else ():
        limits[name] = limit_of(given, ("limits", name), scope) if sound(given) else None
    return models, limits


def _body(node: Definition, wiring: Wiring, subgraphs: Mapping[str, App[Any] | None]) -> Any:
    keys, kind = node.keys, node.keys["type"]
    if kind == "decision":
        if keys.keys() & {"on_error", "fallback", "each", "reads", "retry"}:
            test, yes, no = wiring.branches(keys, node.at())
            return decision(test, true_next=yes, false_next=no)
        # With no option that needs the test inside the step, a router is the same and cheaper: its routes are cached.
        wiring.lead(node.name, keys, node.at())
        return NodeSpec(_pass, writes=(), timeout=None, retry=None)
    if kind == "graph":
        return subgraphs.get(node.name) or missing
    stand_in: Any = missing
    if kind == "write":
        keys["otherwise"] = wiring.target(keys["otherwise"], node.at("otherwise"))
        stand_in = NodeSpec(missing, destinations=[keys["otherwise"]])
    if kind is BAD or not sound(node.given(*KINDS[kind])):
        return stand_in
    try:
        return BUILDERS[kind](node)
    except BadInput as error:
        node.scope.source.report(node.at(), str(error))
        return stand_in


def _place(problem: str, nodes: dict[str, Any], source: Source) -> None:
    """Report one of the engine's problems at the first node or field that it names."""
    quoted = [single or double for single, double in re.findall(r"""(?<!\w)'([^']*)'|"([^"]*)\"""", problem)]
    places: list[Where] = [("nodes", name) for name in quoted if name in nodes]
    fields: list[Where] = [("state", name) for name in quoted if ("state", name) in source.lines]
    about_field = re.match("The (field|reducer)|append|merge", problem)
    where = next(iter([*fields, *places] if about_field else [*places, *fields]), ())
    if where[:1] == ("nodes",):
        keys = (key for key in COMMON if key in nodes[str(where[1])] and re.search(rf"(?i)\b{key}\b", problem))
        where += tuple(keys)[:1]
    for python, file in _IN_A_FILE.items():
        problem = re.sub(python, file, problem)
    source.report(where, problem)
