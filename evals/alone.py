"""For tests: one node, or one node's routers, run by the engine on a given state, with nothing before or after."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fanin import END, START, App, BadInput, MemoryStore, Run, StateGraph, Step

from ..plan import Node, Router
from ..tracing.names import nearest
from .cases import Case
from .outbox import Outbox, Write
from .outline import Outline
from .playing import nothing, on_schema_of, play, whole
from .script import Script

_DOING = "body direct graph view reads writes namespace restricts outside timeout retry fallback each".split()  # noqa: SIM905
_AGAIN = " (again)"


@dataclass(frozen=True)
class NodeRun:
    step: Step
    """Its `writes`, `status`, `attempts` and `tool_calls`. A node with items has its writes in `run.steps`."""
    goto: list[str]
    """Where a `Command` or an error edge led. Empty if the node would follow its own edges."""
    sent: list[Write]
    """What a write node would have sent."""
    run: Run[Any]

    @property
    def state(self) -> Any:
        return self.run.state


async def run_node(
    graph: App[Any] | StateGraph[Any],
    node: str,
    state: Mapping[str, Any],
    *,
    deps: Any = None,
    answers: Sequence[Any] = (),
) -> NodeRun:
    """Run `node` with its options and no backoff waits. What it raises is raised. `sub/name` is inside a subgraph."""
    app, real, small = _apart(graph, node)
    destinations = _labels(real, real.destinations) if real.destinations else None
    on_error = {caught: _stand_in(real, handler) for caught, handler in real.on_error}
    small.add_node(real.name, nothing, destinations=destinations, on_error=on_error or None).add_edge(real.name, END)
    alone = _compiled(app, node, small, [*(destinations or {}).values(), *on_error.values()])
    copy = alone.plan.by_name[real.name]
    for name in _DOING:
        setattr(copy, name, getattr(real, name))
    copy.guarded = real.each is not None
    alone.plan.__post_init__()  # It may have a subgraph now.
    return await _run(alone, real.name, state, deps, answers)


async def run_router(
    graph: App[Any] | StateGraph[Any], node: str, state: Mapping[str, Any], *, deps: Any = None
) -> list[str]:
    """The nodes that the routers after `node` choose, if `state` is the state after it. `node` may be START."""
    app, real, small = _apart(graph, node)
    if not real.routers:
        raise BadInput(f"{node!r} has no router.")
    name = "start" + _AGAIN if node == START else real.name
    small.add_node(name, nothing)
    targets: list[str] = []
    for router in real.routers:
        assert router.fn is not None
        small.add_conditional_edges(name, router.fn.fn, labels := _labels(real, router))
        targets += labels.values()
    return _names((await _run(_compiled(app, node, small, targets, name), name, state, deps, ())).step.next)


def _apart(graph: App[Any] | StateGraph[Any], node: str) -> tuple[App[Any], Node, StateGraph[Any]]:
    outline = Outline(graph)
    nodes = {START: outline.app.plan.start, **outline.nodes}
    if node not in nodes:
        raise BadInput(f"{node!r} is not a node of the graph. {nearest(node, nodes)}")
    return outline.app, nodes[node], StateGraph(dict)


def _stand_in(source: Node, target: Node) -> str:
    """An edge back to the node itself must not run it again."""
    return target.name + _AGAIN if target is source else target.name


def _labels(source: Node, router: Router) -> dict[Any, str]:
    return {label: _stand_in(source, target) for label, target in router.targets.items()}


def _names(stand_ins: list[str]) -> list[str]:
    return [name.removesuffix(_AGAIN) for name in stand_ins]


def _compiled(app: App[Any], place: str, small: StateGraph[Any], targets: list[str], name: str = "") -> App[Any]:
    outline = Outline(app)
    small.add_edge(START, name or outline.nodes[place].name)
    for target in dict.fromkeys(targets):
        if target != END:
            small.add_node(target, nothing).add_edge(target, END)
    return on_schema_of(app, outline.plans.get(place, app.plan), small)


async def _run(app: App[Any], name: str, state: Mapping[str, Any], deps: Any, answers: Sequence[Any]) -> NodeRun:
    outbox = Outbox(send=False)
    script = Script(Case("", state, answers=answers), Outline(app), outbox)
    played = await play(script, MemoryStore(), whole(app.plan, state), run_id="alone", deps=deps, timeout=None)
    if played.failure is not None:
        raise played.failure.__cause__ or played.failure
    if played.refusal is not None:
        raise BadInput(played.refusal)
    step = next(step for step in played.run.steps if step.id == f"{name}#1")
    return NodeRun(step, [target for target in _names(step.next) if target != END], outbox.writes, played.run)
