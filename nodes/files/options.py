"""The keys that every node may have, as the options of `add_node`."""

import dataclasses
from typing import Any

from fanin import BadInput, Limit, Retry, Stall, Wait

from .forms import sound
from .problems import Where
from .scope import Scope
from .wiring import Wiring

_AS_WRITTEN = ("timeout", "max_visits", "reads", "writes", "namespace")


def options_of(node: dict[str, Any], where: Where, scope: Scope, wiring: Wiring, usual: Retry | None) -> dict[str, Any]:
    """`usual` is the retry that this kind of node has by itself."""
    given = {key: value for key, value in node.items() if sound(value)}
    options = {key: given[key] for key in _AS_WRITTEN if key in given}
    for key in ("fallback", "each"):
        if key in given:
            options[key] = scope.computed(given[key], (*where, key))
    if "as" in given and "each" not in node:
        scope.source.report((*where, "as"), "as names the item of an each, and there is none.")
    elif "as" in given and "each" in given:
        options["each"] = _named_items(scope.reader(given["each"], (*where, "each")), given["as"])
    if "retry" in given:
        options["retry"] = retry_of(given["retry"], (*where, "retry"), scope, usual)
    if "limit" in given:
        options["limit"] = limit_of(given["limit"], (*where, "limit"), scope)
    if "wait" in given:
        options["wait"] = Wait(**given["wait"])
    if stall := given.get("stall"):
        options["stall"] = Stall(**stall | {"score": scope.computed(stall["score"], (*where, "stall", "score"))})
    if "on_error" in node:
        handlers = wiring.targets(node["on_error"], (*where, "on_error"))
        if isinstance(handlers, dict):
            handlers = {scope.error(name, (*where, "on_error", name)): to for name, to in handlers.items()}
        options["on_error"] = handlers
    if "destinations" in node:
        targets = wiring.targets(node["destinations"], (*where, "destinations"))
        options["destinations"] = [targets] if isinstance(targets, str) else targets
    return options


def _named_items(read: Any, name: str) -> Any:
    def items(state: Any) -> Any:
        found = read(state)
        # What is no list is left for the engine to refuse.
        return [{name: item} for item in found] if isinstance(found, list | tuple) else found

    return items


def retry_of(given: dict[str, Any] | None, where: Where, scope: Scope, usual: Retry | None = None) -> Retry | None:
    if given is None:
        return None
    changes = {"attempts" if key == "max_attempts" else key: value for key, value in given.items()}
    if isinstance(on := given.get("on"), dict):
        changes["on"] = scope.computed(on, (*where, "on"))
    elif on is not None:
        changes["on"] = tuple(scope.error(name, (*where, "on")) for name in ([on] if isinstance(on, str) else on))
    return dataclasses.replace(usual or Retry(), **changes)


def limit_of(given: str | dict[str, Any], where: Where, scope: Scope) -> Limit | None:
    if isinstance(given, str):
        return scope.find("limit", given, scope.limits, where, "Define it under limits.")
    if "per" in given:
        given = {**given, "per": scope.reader(given["per"], (*where, "per"))}
    try:
        return Limit(**given)
    except BadInput as error:
        scope.source.report(where, str(error).replace("=", ""))
        return None
