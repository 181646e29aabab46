"""Turns what routers, `Command`s and error edges chose into a `Route`."""

import reprlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .commands import END, Send
from .errors import BadRoute
from .frozen import Watched, freeze
from .plan import Node, Route, Router
from .steps import PLAIN, LiveStep
from .tracing.names import nearest

Leg = tuple[Node, Any]
"""A target, with the argument of a `Send` or else PLAIN."""


def by_routers(step: LiveStep, choices: Sequence[Any], watched: Watched) -> Route:
    """The node's own route: its plain edges, and what each of its routers chose."""
    node = step.node
    if not choices and step.items is None and node.edges:
        return node.route
    label = choices[0] if len(choices) == 1 and type(choices[0]) is str and step.items is None else None
    if label in node.routes:
        return node.routes[label]
    legs = legs_of_items(step)
    if not node.edges and not node.routers and step.items is None:
        raise BadRoute(f"{node.name!r} has no edges of its own, so it must return a Command with goto.")
    legs += ((target, PLAIN) for target in node.edges)
    for router, choice in zip(node.routers, choices, strict=True):
        legs += _legs(node, router, choice, watched)
    route = along(step, legs)
    if label is not None:
        node.routes[label] = route
    return route


def by_command(step: LiveStep, goto: Any, watched: Watched) -> Route:
    node = step.node
    if node.destinations is None:
        raise BadRoute(
            f"{node.name!r} returned a Command with goto, but declares no targets."
            " Pass destinations= to add_node, or give it a Command[Literal[...]] return type."
        )
    label = goto[0] if type(goto) is list and len(goto) == 1 else goto
    if type(label) is not str:
        return along(step, _legs(node, node.destinations, goto, watched))
    if label not in node.gotos:
        node.gotos[label] = along(step, _legs(node, node.destinations, label, watched))
    return node.gotos[label]


def by_items(step: LiveStep, items: Sequence[LiveStep]) -> Route | None:
    """The error edges of the items that failed, or else the items' own routes if each chose one."""
    deciding = [item for item in items if item.status == "failed"] or items
    if not deciding or any(item.chosen is None for item in deciding):
        return None
    return along(step, (leg for item in deciding for leg in _legs_taken(item)))


def by_error(step: LiveStep, error: BaseException) -> bool:
    """Take the error edge for `error`, if there is one. The most specific type wins, whatever the order of the dict."""
    for cls in type(error).__mro__:
        for caught, handler in step.node.on_error:
            if cls is caught or (isinstance(caught, tuple) and cls in caught):
                step.status, step.error, step.chosen = "failed", error, Route(step.node, [handler])
                return True
    return False


def along(step: LiveStep, legs: Iterable[Leg]) -> Route:
    """The route over `legs`. Sets the step's `sends`."""
    arguments: dict[Node, list[Any]] = {}
    for target, arg in legs:
        arguments.setdefault(target, []).append(arg)
    step.sends = {target: args for target, args in arguments.items() if any(arg is not PLAIN for arg in args)} or None
    return Route(step.node, arguments)


def legs_of_items(step: LiveStep) -> list[Leg]:
    return [leg for item in step.items or () for leg in _legs_taken(item)]


def _legs_taken(item: LiveStep) -> list[Leg]:
    if item.chosen is None:
        return []
    return [(target, arg) for target in item.chosen.targets for arg in item.sent_to(target)]


def _legs(node: Node, router: Router, choice: Any, watched: Watched) -> Iterator[Leg]:
    if isinstance(choice, set | frozenset):
        choice = sorted(choice, key=str)
    for chosen in choice if isinstance(choice, list | tuple | Iterator) else (choice,):
        if type(chosen) is Send:
            target = _target(node, router, router.nodes, chosen.node)
            if target.name == END or target.each is not None:
                reason = "END" if target.name == END else f"{target.name!r}, which takes its items from each="
                raise BadRoute(f"{node.name!r} cannot Send to {reason}.")
            yield target, freeze(chosen.arg, "Send.arg", watched)
        else:
            yield _target(node, router, router.targets, chosen), PLAIN


def _target(node: Node, router: Router, known: dict[Any, Node], label: Any) -> Node:
    try:
        return known.get(label) or router.others[label]
    except KeyError, TypeError:
        who = f"The router of {node.name!r}" if router.fn else f"The Command of {node.name!r}"
        if label is None:
            raise BadRoute(f"{who} returned None. Return a target, or [] to end this branch.") from None
        hint = nearest(label, router.others or known)
        # What is like no target is more likely state than a misspelt name. A note shows in a traceback, but in no span.
        shown = repr(label) if hint.startswith("Did") and isinstance(label, str) else f"a {type(label).__name__}"
        error = BadRoute(f"{who} chose {shown}, which is not one of its targets. {hint}")
        error.add_note(f"It chose {reprlib.repr(label)}")
        raise error from None
