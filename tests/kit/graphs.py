"""Small graphs from a line of text, and a driver that picks the order in which their steps finish."""

import operator
from typing import Annotated, TypedDict

from fanin import END, START, StateGraph
from fanin.plan import Route
from fanin.scheduler import Scheduler


class Log(TypedDict, total=False):
    log: Annotated[list[str], operator.add]
    title: str
    items: list[int]


def logs(name):
    async def node(state):
        return {"log": [name]}

    return node


def named(name):
    return {"S": START, "E": END}.get(name, name)


def build(text, routes=None, *, schema=Log, nodes=None, options=None, **graph_options):
    """`a>b,c` is two edges, `a?b,c` a router and `a+b>j` a join that needs both. `S` is START and `E` is END.

    A node with no edge out goes to END. Nodes are added in alphabetical order, and log their name unless `nodes` has
    their function. `routes` gives each router's choice on each visit, the last one repeating, or else its function.
    """
    graph = StateGraph(schema, **graph_options)
    names, sources = set(), set()
    for part in text.split():
        source, targets = part.replace("?", ">").split(">")
        sources |= set(source.split("+"))
        names |= {*source.split("+"), *targets.split(",")}
        targets = [named(target) for target in targets.split(",")]
        if "?" in part:
            graph.add_conditional_edges(named(source), _router(source, (routes or {}).get(source)), targets)
        else:
            for target in targets:
                graph.add_edge(source.split("+") if "+" in source else named(source), target)
    for name in sorted((names | set(nodes or ())) - {"S", "E"}):
        graph.add_node(name, (nodes or {}).get(name) or logs(name), **(options or {}).get(name, {}))
        if name not in sources:
            graph.add_edge(name, END)
    return graph


def choice(choices, visit):
    return [named(name) for name in choices[min(visit, len(choices)) - 1].split()]


def _router(source, choices):
    if callable(choices):
        return choices
    return lambda state, ctx: choice(choices, int(ctx.step_id.rpartition("#")[2]))


def simulate(plan, routes, pick):
    """Run the scheduler alone. `pick(n)` says which of n running steps ends next.

    Gives the final log, and the log that each step saw.
    """
    scheduler = Scheduler(plan, {})
    running, seen = [scheduler.begin(plan.schema.empty, {})], {}
    while running:
        step = running.pop(pick(len(running)))
        node = step.node
        assert step.error is None, step.error
        assert step.id not in seen
        assert all(other.node is not node for other in running), f"{node} is live twice"
        seen[step.id] = " ".join(step.values["log"])
        if step.parents:
            step.writes = plan.schema.check({"log": [node.name]}, step.values, {})
        chosen = choice(routes["S" if node is plan.start else node.name], step.visit) if node.routers else []
        running += scheduler.end(step, Route(node, [*node.edges, *(plan.by_name[name] for name in chosen)]))
    return " ".join(scheduler.result()[1]["log"]), seen


def every_order(plan, routes):
    """`simulate` in each possible finishing order."""
    picks = []
    while True:
        widths = []

        def pick(width, widths=widths):
            widths.append(width)
            if len(picks) < len(widths):
                picks.append(0)
            return picks[len(widths) - 1]

        yield simulate(plan, routes, pick)
        while picks and picks[-1] + 1 == widths[len(picks) - 1]:
            picks.pop()
        if not picks:
            return
        picks[-1] += 1
