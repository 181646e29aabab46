"""The check node: named rules in layers, and then a review that can object but never approve."""

from collections.abc import Callable, Mapping
from typing import Any

from fanin import BadInput, BadWrite, Context, NodeOptions, NodeSpec

FIELDS = ("verified", "needs_human", "verification_errors", "risk_flags")

Rules = Mapping[str, Callable[..., Any]]


def check(
    *,
    format: Rules | None = None,
    evidence: Rules | None = None,
    facts: Rules | None = None,
    risk: Rules | None = None,
    review: Callable[..., Any] | NodeSpec | None = None,
) -> NodeSpec:
    """A node that writes `verified`, `needs_human`, `verification_errors` and `risk_flags`.

    A rule is a `fn(state)` that gives a bool; it may be async and take `ctx`. Those of `format`, `evidence` and `facts`
    must hold, and those of `risk` raise a flag if they do. `review` is a function that gives a list of objections, or a
    `task` with the output field `objections`. Only a state with no error and no flag is verified.
    """
    layers = {"format": format or {}, "evidence": evidence or {}, "facts": facts or {}, "risk": risk or {}}
    for layer, rules in layers.items():
        if not isinstance(rules, Mapping) or not all(map(callable, rules.values())):
            raise BadInput(f"check takes a dict of name to function as {layer}.")
    if not any(layers.values()):
        raise BadInput("check needs at least one rule: a review alone cannot verify anything.")
    reviewer: Any = review.fn if isinstance(review, NodeSpec) else review

    async def judge(layer: str, state: Any, ctx: Context, wanted: bool) -> list[str]:
        found = []
        for name, rule in layers[layer].items():
            verdict = await ctx.invoke(rule, state)
            if type(verdict) is not bool:
                raise BadWrite(f"has a rule, {name!r}, that gave a {type(verdict).__name__} and not a bool.")
            if verdict is wanted:
                found.append(name)
        return found

    async def run(state: Any, ctx: Context) -> dict[str, Any]:
        flags: list[str] = []
        # Later layers may rely on the format, and fresh facts cost a lookup that too little evidence doesn't merit.
        if not (errors := await judge("format", state, ctx, False)):
            errors = await judge("evidence", state, ctx, False) or await judge("facts", state, ctx, False)
            flags = await judge("risk", state, ctx, True)
            if reviewer is not None:
                errors += (f"review: {objection}" for objection in _objections(await ctx.invoke(reviewer, state)))
        verified = not errors and not flags
        return dict(zip(FIELDS, (verified, not verified, errors, flags), strict=True))

    options: NodeOptions = {"writes": FIELDS}
    if isinstance(review, NodeSpec):
        options |= {"timeout": review.options.get("timeout"), "retry": review.options.get("retry")}
    return NodeSpec(run, verdict=True, **options)


def _objections(result: Any) -> list[str]:
    found = result.get("objections", result) if isinstance(result, Mapping) else result
    found = [found] if isinstance(found, str) else [] if found is None else found
    if not isinstance(found, list | tuple):
        raise BadWrite("has a review that gave no list of objections. A task needs the output field 'objections'.")
    return [str(objection) for objection in found if str(objection).strip()]
