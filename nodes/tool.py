"""The tool node: one recorded call of a Python function or an MCP tool."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fanin import BadInput, Context, NodeSpec

from .mcp import MCPTool, ToolError
from .python_tool import PythonTool
from .views import seen

Arguments = Sequence[str] | Mapping[str, str] | Callable[..., Mapping[str, Any]]


def tool(
    fn: Callable[..., Any] | MCPTool,
    *,
    arguments: Arguments | None = None,
    output: str | None = None,
    name: str | None = None,
) -> NodeSpec:
    """A node that calls `fn` with keyword arguments from the state.

    `arguments` is a list of fields, a mapping of parameter to field, or `fn(state)`; by default, the fields that are
    named like the tool's parameters. The result goes to the field `output`; without one it must be a dict of writes, or
    None. `name` is what the call is recorded as, by default the tool's own.

    Under `each=`, the item is the field `item`, a dict's keys are fields too, and `arguments` is `fn(state, item)`.
    """
    target = fn if isinstance(fn, MCPTool) else PythonTool(fn)
    if not all(text is None or (isinstance(text, str) and text) for text in (output, name)):
        raise BadInput("A tool takes text as output and as name.")
    label, sources = name or target.name, _sources(arguments)

    async def run(state: Any, *items: Any, ctx: Context) -> Any:
        if callable(arguments):
            given = dict(arguments(state, *items))
        else:
            fields = fields_with_item(state, items)
            wanted = await _by_parameter(target, fields) if sources is None else sources
            if missing := [field for field in wanted.values() if field not in fields]:
                names = ", ".join(map(repr, missing))
                raise ToolError(f"{ctx.node!r} cannot call {label!r}: the state that it sees has no {names}.")
            given = {parameter: fields[field] for parameter, field in wanted.items()}
        call = target.call if isinstance(target, MCPTool) else functools.partial(target.call, ctx)
        result = await ctx.call(label, call, given)
        if output is not None:
            return {output: result}
        if result is not None and not isinstance(result, Mapping):
            kind = type(result).__name__
            raise ToolError(f"{label!r} gave {kind}, not a dict of writes. Give {ctx.node!r} an output field.")
        return result

    return NodeSpec(run) if output is None else NodeSpec(run, writes=[output])


def _sources(arguments: Arguments | None) -> dict[str, str] | None:
    """Each parameter's field, if `arguments` names them."""
    if arguments is None or callable(arguments):
        return None
    if isinstance(arguments, Sequence | Mapping) and not isinstance(arguments, str):
        pairs = list(arguments.items() if isinstance(arguments, Mapping) else zip(arguments, arguments, strict=True))
        if all(isinstance(name, str) for pair in pairs for name in pair):
            return dict(pairs)
    raise BadInput(
        f"A tool takes a list of fields, a dict of parameter to field or a function as arguments, not {arguments!r}."
    )


async def _by_parameter(target: PythonTool | MCPTool, fields: Mapping[str, Any]) -> dict[str, str]:
    if isinstance(target, PythonTool):
        return {name: name for name in target.parameters if name in fields or name not in target.optional}
    _, schema = await target.describe()
    return {name: name for name in schema.get("properties", ()) if name in fields or name in schema.get("required", ())}


def fields_with_item(state: Any, items: tuple[Any, ...]) -> Mapping[str, Any]:
    """Under `each`, the item and its keys are fields too."""
    fields: Mapping[str, Any] = seen(state)
    return {**fields, "item": items[0], **(items[0] if isinstance(items[0], Mapping) else {})} if items else fields
