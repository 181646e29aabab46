"""Lists of messages. They are LangChain's if that is installed, and otherwise dicts.

LangGraph's `add_messages` makes up ids, so it gives another result each time, and a reducer here may be called again.
So it is split: a write is converted and given its ids once, before the commit, and what merges it is pure.
"""

from __future__ import annotations

import importlib.util
import operator
import uuid
from functools import cache
from typing import Annotated, Any, TypedDict

from .types import refuse

REMOVE_ALL_MESSAGES = "__remove_all__"
_ID = operator.attrgetter("id")


@cache
def langchain() -> Any:
    """LangChain's module of messages, or None."""
    return importlib.import_module("langchain_core.messages") if importlib.util.find_spec("langchain_core") else None


def prepare(write: Any) -> list[Any]:
    """Messages that all have an id. The writer's own objects are left as they are."""
    messages = write if isinstance(write, list) else [write]
    if (module := langchain()) is None:
        return [message if message.get("id") else {**message, "id": _new_id()} for message in map(_as_dict, messages)]
    if not _usual().issuperset(map(type, messages)):
        messages = list(map(module.message_chunk_to_message, module.convert_to_messages(messages)))
    return [message if message.id else message.model_copy(update={"id": _new_id()}) for message in messages]


def only_adds(old: list[Any], new: list[Any]) -> bool:
    """Whether `merge` would put one of LangChain's messages at the end."""
    return len(new) == 1 and type(new[0]) in _usual() and new[0].id not in map(_ID, old)


def merge(old: list[Any], new: list[Any]) -> list[Any]:
    """A message replaces the one with its id, or is added. One of the type "remove" deletes it."""
    merged = {_get(message, "id"): message for message in old}
    for message in new:
        key = _get(message, "id")
        if _get(message, "type") != "remove":
            merged[key] = message
        elif key == REMOVE_ALL_MESSAGES:
            merged.clear()
        elif merged.pop(key, None) is None:
            raise ValueError(f"There is no message with the id {key!r} to remove.")
    return list(merged.values())


def add_messages(left: Any, right: Any, *, format: None = None) -> list[Any]:
    """The reducer for a list of messages."""
    refuse("add_messages", {"format": format})
    return merge(prepare(left), prepare(right))


def is_add_messages(reducer: Any) -> bool:
    """Ours, or LangGraph's own."""
    inner = getattr(reducer, "func", reducer)
    theirs = getattr(inner, "__module__", "") == "langgraph.graph.message" and "add_messages" in inner.__name__
    if theirs or inner is add_messages:
        refuse("add_messages", getattr(reducer, "keywords", {}))
    return theirs or inner is add_messages


class MessagesState(TypedDict):
    messages: Annotated[list[Any], add_messages]


@cache
def _usual() -> frozenset[type]:
    """The classes that need no conversion."""
    module = langchain()
    return frozenset(
        [module.AIMessage, module.HumanMessage, module.SystemMessage, module.ToolMessage] if module else []
    )


def _new_id() -> str:
    return str(uuid.uuid4())


def _get(message: Any, name: str) -> Any:
    return message.get(name) if isinstance(message, dict) else getattr(message, name)


def _as_dict(message: Any) -> dict[str, Any]:
    if isinstance(message, dict):
        return message
    role, content = ("user", message) if isinstance(message, str) else message
    return {"role": role, "content": content}
