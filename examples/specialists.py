"""Specialist agents as subgraphs: two reviewers read some code at once, and a lead merges what they find.

    python -m fanin.examples.specialists

No model is called. Rules over the syntax tree stand in for each reviewer's model, and the usage that they report is
made up: a token for each word, at an invented price.
"""

import ast
from collections.abc import Callable
from typing import Any, TypedDict

from fanin import END, START, Context, StateGraph

PRICE_PER_TOKEN = 0.00001
CODE = """\
def load(path, seen=[]):
    try:
        return eval(open(path).read())
    except:
        seen.append(path)
"""


class Review(TypedDict, total=False):
    code: str
    security: dict[str, Any]
    bugs: dict[str, Any]
    report: list[str]


class Desk(TypedDict, total=False):
    """A specialist's own state. `code` comes in from the review, which has a field of that name."""

    code: str
    found: list[tuple[int, str]]
    comments: list[str]


def security(node: ast.AST) -> str | None:
    match node:
        case ast.Call(func=ast.Name(id="eval" | "exec" as name)):
            return f"{name}() runs its input as code"
        case ast.keyword(arg="shell", value=ast.Constant(value=True)):
            return "shell=True lets its input run commands"
    return None


def bugs(node: ast.AST) -> str | None:
    match node:
        case ast.ExceptHandler(type=None):
            return "a bare except also catches Ctrl-C"
        case ast.FunctionDef(args=args) if any(isinstance(value, ast.List | ast.Dict) for value in args.defaults):
            return "a mutable default is shared between calls"
    return None


def specialist(rule: Callable[[ast.AST], str | None]) -> StateGraph[Desk]:
    """An agent of two steps: call a tool, then write up what it found."""

    def scan(code: str) -> list[tuple[int, str]]:
        return [(getattr(node, "lineno", 0), fault) for node in ast.walk(ast.parse(code)) if (fault := rule(node))]

    async def inspect(desk: Desk, ctx: Context) -> Desk:
        return {"found": await ctx.call("scan", scan, desk["code"])}

    async def comment(desk: Desk, ctx: Context) -> Desk:
        comments = [f"line {line}: {fault}" for line, fault in sorted(desk["found"])]
        read, written = len(desk["code"].split()), len(" ".join(comments).split())
        ctx.report(input_tokens=read, output_tokens=written, cost=(read + written) * PRICE_PER_TOKEN)
        return {"comments": comments}

    graph = StateGraph(Desk, name=rule.__name__).add_node("inspect", inspect).add_node("comment", comment)
    return graph.add_edge(START, "inspect").add_edge("inspect", "comment").add_edge("comment", END)


async def lead(review: Review) -> Review:
    by_topic = {"security": review["security"], "bugs": review["bugs"]}
    return {"report": [f"[{topic}] {text}" for topic, desk in by_topic.items() for text in desk["comments"]]}


def build_graph() -> StateGraph[Review]:
    """Declare the workflow. Its runs take `code`, some Python source."""
    graph = StateGraph(Review, name="code_review")
    for topic, rule in (("security", security), ("bugs", bugs)):
        # Both write `comments`. They go back under a namespace each, so they cannot conflict, and `found` stays inside.
        graph.add_node(topic, specialist(rule).compile(), reads=["code"], writes=["comments"], namespace=topic)
        graph.add_edge(START, topic)
    graph.add_node("lead", lead, reads=["security", "bugs"], writes=["report"])
    return graph.add_edge(["security", "bugs"], "lead").add_edge("lead", END)


def main() -> None:
    run = build_graph().compile().run_sync({"code": CODE})
    print(*run.state["report"], sep="\n")
    print(f"{run.usage.input_tokens} tokens in, {run.usage.output_tokens} out, ${run.usage.cost:.5f} (made up)")


if __name__ == "__main__":
    main()
