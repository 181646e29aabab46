"""What the user declares. Nothing is judged here: `compile` reports every problem at once."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Self, TypedDict, Unpack

lazy from opentelemetry.metrics import MeterProvider
lazy from opentelemetry.trace import TracerProvider

from .app import App
from .compiler import Declared, Targets, compile_plan
from .limit import Limit
from .options import Stall, Wait
from .quantities import Seconds
from .retry import Retry
lazy from .stores.store import Store


class NodeOptions(TypedDict, total=False):
    timeout: Seconds | None
    """Seconds for each attempt; then `TimeoutError`."""
    retry: Retry | None
    fallback: Mapping[str, Any] | Callable[..., Any] | None
    """Writes for when the attempts run out, or `fn(state, error)`. With `each`, `fn(state, item, error)`."""
    on_error: str | Mapping[Any, str] | None
    """The node to go to when the attempts run out, or a dict of exception type to node. It comes before `fallback`."""
    each: str | Callable[[Any], Iterable[Any]] | None
    """A field, or `fn(state)`, that gives items. The node runs as `fn(state, item)` for all of them in parallel."""
    max_visits: int
    """How often a run may reach this node. 100 unless set."""
    destinations: Targets | None
    """Where the node's `Command.goto` may lead."""
    reads: Collection[str] | None
    """The only fields that the node sees."""
    writes: Collection[str] | None
    """The only fields that it may set, or keys if it has a `namespace`."""
    namespace: str | None
    """A field under which all its writes go, merged by key."""
    limit: Limit | None
    wait: Wait | None
    stall: Stall | None
    task_queue: str | None
    """On Temporal, the queue of the workers that may run it. A local run ignores it."""


class NodeSpec:
    """A ready-made node: a function with the options that it needs. Those given to `add_node` come first.

    `outside` is for a node that writes to the outside. It gets no default retry, takes no fallback, stands in no arm of
    a `Wait`, and applies `ctx.timeout` to its own calls, so that it can find out what became of them.
    `verdict` is for a node that judges the state. One may not lead straight to another that replaces its `writes`.
    """

    def __init__(
        self,
        fn: Callable[..., Any] | App[Any],
        *,
        outside: bool = False,
        verdict: bool = False,
        **options: Unpack[NodeOptions],
    ) -> None:
        self.fn = fn
        self.traits = {"outside": outside, "verdict": verdict}
        self.options = options

    def options_for(self, name: str) -> NodeOptions:
        """Override this where the options depend on the node's name."""
        return self.options


class StateGraph[State]:
    """Nodes and edges over a state: a TypedDict, a dataclass, a pydantic model or `dict`.

    `timeout` and `retry` are defaults for every node but subgraphs. A run fails rather than take more than `max_steps`
    steps. `inputs` are the only fields that a run's input may have. `version` is stored with each run.
    """

    def __init__(
        self,
        schema: type[State],
        *,
        name: str = "graph",
        timeout: Seconds | None = None,
        retry: Retry | None = None,
        max_steps: int | None = None,
        inputs: Collection[str] | None = None,
        version: str | int | None = None,
    ) -> None:
        self._declared = Declared(schema, name, {"timeout": timeout, "retry": retry}, max_steps, inputs, version)

    def add_node(self, name: str, fn: Callable[..., Any] | App[Any] | NodeSpec, **options: Unpack[NodeOptions]) -> Self:
        """`fn(state)`, async or not, returns a dict of writes, a `Command` or None. It may also take `ctx`.

        `fn` may also be a compiled graph, or a ready-made node from `fanin.nodes`.
        """
        spec = fn if isinstance(fn, NodeSpec) else NodeSpec(fn)
        body = spec.fn.plan if isinstance(spec.fn, App) else spec.fn
        self._declared.nodes.append((name, body, {**spec.options_for(name), **options}, spec.traits))
        return self

    def add_edge(self, source: str | Sequence[str], target: str) -> Self:
        """Run `target` after `source`. With several sources, `target` needs all of them."""
        self._declared.edges.append((list(source) if isinstance(source, list | tuple) else [source], target))
        return self

    def add_conditional_edges(self, source: str, router: Callable[..., Any], targets: Targets | None = None) -> Self:
        """After `source`, go where `router(state)` says: to a target, a list of them, or `Send`s.

        `targets` is a list of nodes or a dict of label to node. Without it the router's `Literal` return type is read.
        """
        self._declared.routers.append((source, router, targets))
        return self

    def compile(
        self,
        *,
        store: Store | None = None,
        types: Iterable[type] = (),
        limit: Limit | None = None,
        tracer_provider: TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
        trace_values: bool = False,
    ) -> App[State]:
        """Check the graph, and make what runs it. With no `store`, nothing is saved.

        `types` are classes that the store must save but the schema doesn't name. `limit` guards the entry of each new
        run. Spans and metrics go to the global providers unless given others. Spans carry values only with
        `trace_values`.
        """
        return App(
            compile_plan(self._declared, list(types), limit), store, tracer_provider, meter_provider, trace_values
        )
