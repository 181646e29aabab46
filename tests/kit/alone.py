"""A graph of one node, for the tests of ready-made nodes."""

from fanin import END, START, Retry, StateGraph
from fanin.events import Emitted

AT_ONCE = Retry(attempts=3, initial=0)


def alone(node, schema=dict, *, store=None, tracer_provider=None, **options):
    graph = StateGraph(schema).add_node("n", node, **options).add_edge(START, "n").add_edge("n", END)
    return graph.compile(store=store, tracer_provider=tracer_provider)


def made(run):
    return [(call.tool, call.status) for step in run.steps for call in step.tool_calls]


async def emitted(app, given):
    """What a run emits, by attempt."""
    pieces = {}
    async with app.stream(given) as events:
        async for event in events:
            if isinstance(event, Emitted):
                pieces.setdefault(event.attempt, []).append(event.data)
    return pieces
