"""Lists of messages. They are LangChain's if that is installed, and otherwise `Message`s.

LangGraph's `add_messages` makes up ids, so it gives another result each time, and a reducer here may be called again.
So it is split: a write is converted and given its ids once, before the commit, and what merges it is pure.
"""

import importlib.util
import json
import operator
import uuid
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Annotated, Any, TypedDict

from fanin import Overwrite
from fanin.fields import Field
from fanin.frozen import FrozenList, Watched, freeze
from fanin.reducers import Several

from .types import refuse

REMOVE_ALL_MESSAGES = "__remove_all__"
_ID = operator.attrgetter("id")

merged_last: ContextVar[dict[Field, tuple[Any, Any]]] = ContextVar("fanin.langgraph.messages")
"""During a run: the list that each field of messages has last made, and the ids in it."""

_TYPES = {"user": "human", "assistant": "ai", "developer": "system"}
_TYPES |= {name: name for name in ("human", "ai", "system", "tool", "function", "remove")}


@dataclass
class Message:
    """A message where LangChain is not installed. Its attributes are those of LangChain's."""

    type: str
    content: Any
    id: str | None = None
    name: str | None = None
    tool_call_id: str | None = None
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    additional_kwargs: dict[str, Any] = field(default_factory=dict)


@cache
def langchain() -> Any:
    """LangChain's module of messages, or None."""
    return importlib.import_module("langchain_core.messages") if importlib.util.find_spec("langchain_core") else None


def prepare(write: Any) -> list[Any]:
    """Messages that all have an id. The writer's own objects are left as they are."""
    usual, prepared = _usual(), []
    for given in write if isinstance(write, list) else [write]:
        message = given if type(given) in usual else _converted(given)
        prepared.append(message if message.id else _with_id(message))
    return prepared


def merge(old: list[Any], new: list[Any]) -> list[Any]:
    """A message replaces the one with its id, or is added. One of the type "remove" deletes it, at the write's end."""
    merged = dict(zip(map(_ID, old), old, strict=True))
    for message in new:
        if message.type != "remove" or message.id in merged:
            merged[message.id] = message
        elif message.id == REMOVE_ALL_MESSAGES:
            merged.clear()
        else:
            raise ValueError(f"There is no message with the id {message.id!r} to remove.")
    for message in new:
        if message.type == "remove" and message is merged.get(key := message.id):
            del merged[key]
    return list(merged.values())


class MessagesField(Field):
    def __init__(self, name: str) -> None:
        # By its own type, a subgraph knows that the list of a parent with another reducer may lack ids.
        super().__init__(name, Annotated[list[Message], merge])

    def admit(self, write: Any, watched: Watched, old: Any = None) -> Any:
        if type(write) is Overwrite:
            return Overwrite(self.admit(write.value, watched))
        return freeze(prepare(write), self.name, watched)

    def reduce(self, old: Any, write: Any, watched: Watched) -> Any:
        """Messages that are all new go to the end, with no look at the others."""
        latest = merged_last.get({})
        known, ids = latest.pop(self, (None, ()))
        writes = write.writes if type(write) is Several else (write,)
        if type(writes[0]) is Overwrite:
            return super().reduce(old, write, watched)
        new, ids = FrozenList(old), ids if known is old else set(map(_ID, old))
        for messages in writes:
            for message in messages:
                if message.id in ids or message.type == "remove":
                    return super().reduce(old, write, watched)
                ids.add(message.id)
            list.extend(new, messages)
        latest[self] = new, ids
        return new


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
    names = ("AIMessage", "HumanMessage", "SystemMessage", "ToolMessage") if langchain() else ()
    return frozenset([Message, *(getattr(langchain(), name) for name in names)])


def _with_id(message: Any) -> Any:
    new = str(uuid.uuid4())
    return replace(message, id=new) if type(message) is Message else message.model_copy(update={"id": new})


def _converted(given: Any) -> Any:
    if module := langchain():
        return module.message_chunk_to_message(module.convert_to_messages([given])[0])
    if isinstance(given, str):
        return Message("human", given)
    is_pair = isinstance(given, tuple | list) and len(given) == 2
    rest = {"role": given[0], "content": given[1]} if is_pair else dict(given) if isinstance(given, dict) else {}
    if (role := str(rest.pop("role", None) or rest.pop("type", None))) in _TYPES and "content" in rest:
        named = {name: rest.pop(name, None) for name in ("id", "name", "tool_call_id")}
        calls = [_tool_call(call) for call in rest.pop("tool_calls", None) or ()]
        return Message(_TYPES[role], rest.pop("content") or "", **named, tool_calls=calls, additional_kwargs=rest)
    raise ValueError(
        f"This {type(given).__name__} is no message. Give text, a (role, content) pair, or a dict with those keys."
        f" The roles are {', '.join(_TYPES)}."
    )


def _tool_call(call: dict[str, Any]) -> dict[str, Any]:
    if function := call.get("function"):  # As OpenAI has it.
        arguments = function["arguments"]
        call = {**call, **function, "args": json.loads(arguments) if isinstance(arguments, str) else arguments}
    return {"name": call["name"], "args": call["args"], "id": call.get("id"), "type": "tool_call"}
