"""Every key of a graph file. The loader checks files against these forms, and the JSON Schema is made from them."""

from dataclasses import dataclass
from typing import Any

from fanin import BadInput
from fanin.tracing.redaction import PATTERNS

from .. import conditions
from .forms import BAD, ByKey, Definitions, Either, Form, Key, ListOf, MapOf, Named, Record, Scalar, Tagged
from .problems import Source, Where


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _is_name(value: Any) -> bool:
    return _is_text(value) or isinstance(value, int | float)


_TEXT = {"type": "string", "pattern": r"\S"}
_NAME = {"type": ["string", "number", "boolean"], "pattern": r"\S"}


@dataclass
class _Code(Scalar):
    is_condition: bool = False

    def keep(self, value: Any, where: Where, source: Source) -> Any:
        text = super().keep(value, where, source)
        try:
            (conditions.condition if self.is_condition else conditions.expression)(text)
        except BadInput as error:
            source.report(where, str(error))
            return BAD
        source.note(where, text, is_condition=self.is_condition)
        return text


class _Field(Scalar):
    def keep(self, value: Any, where: Where, source: Source) -> Any:
        name = source.fields[where] = super().keep(value, where, source)
        return name


class _Count(Scalar):
    def keep(self, value: Any, where: Where, source: Source) -> Any:
        return int(value)  # To JSON, 3.0 is a whole number.


ANY = Form()
NULL = Scalar("null", lambda value: value is None, {"type": "null"})
TEXT = Scalar("text", _is_text, _TEXT)
NAME = Scalar("a name", _is_name, _NAME, spelled=True)
FIELD = _Field("a field", _is_name, _NAME, spelled=True)
FLAG = Scalar("true or false", lambda value: type(value) is bool, {"type": "boolean"})
COUNT = _Count(
    "a whole number from 1",
    lambda n: type(n) in (int, float) and n >= 1 and n % 1 == 0,
    {"type": "integer", "minimum": 1},
)
AMOUNT = Scalar("a number from 0", lambda n: type(n) in (int, float) and n >= 0, {"type": "number", "minimum": 0})
POSITIVE = Scalar(
    "a number above 0", lambda n: type(n) in (int, float) and n > 0, {"type": "number", "exclusiveMinimum": 0}
)
CONDITION = _Code(
    "a condition",
    lambda value: _is_text(value) or type(value) is bool,
    {**_TEXT, "type": ["string", "boolean"]},
    spelled=True,
    is_condition=True,
)
EXPRESSION = _Code("an expression", _is_name, _NAME, spelled=True)
NAMES = Named("names", Either(NAME, ListOf(NAME, may_be_empty=False)))

_FUNCTION = Key(NAME, "It names a function that was handed to the loader.", required=True)
FUNCTION = Record({"function": _FUNCTION})
COMPUTED = Named(
    "computed",
    ByKey({"value": Record({"value": Key(EXPRESSION, "An expression over the state.", True)}), "function": FUNCTION}),
)

TYPE = Named("type")
_CHOICES = ListOf(
    Scalar("one value", lambda v: not isinstance(v, list | dict), {"not": {"type": ["array", "object"]}}), False
)
_TYPE_KEYS = {
    "type": Key(TYPE, "Such as string, number, list[string] or string | null."),
    "enum": Key(_CHOICES, "The only values allowed."),
    "fields": Key(MapOf(TYPE), "The fields of an object, with their types."),
    "items": Key(TYPE, "The type of a list's items."),
    "description": Key(TEXT, "A note for the file's readers."),
}
TYPE.form = Either(Scalar("a type", _is_text, _TEXT), _CHOICES, Record(_TYPE_KEYS))
_REDUCER = Key(NAME, "append, merge, add, last, once, min, max, or a function of (old, new).")
STATE_FIELD = Either(*TYPE.form.forms[:2], Record({**_TYPE_KEYS, "reducer": _REDUCER}), NULL)

_BRANCHES = {
    "condition": Key(Either(CONDITION, FUNCTION), "It is a test such as: amount > 10000 or urgency == 'high'.", True),
    "true_next": Key(NAMES, "It says where to go if the condition holds.", required=True),
    "false_next": Key(NAMES, "It says where to go if the condition does not hold.", required=True),
}
_TARGETS = Named("targets", Either(ListOf(NAME, may_be_empty=False), MapOf(NAME)))
_ROUTE = ByKey(
    {
        "condition": Record(_BRANCHES),
        "value": Record(
            {
                "value": Key(EXPRESSION, "It is a field or an expression that gives text.", required=True),
                "cases": Key(MapOf(NAMES), "It says where to go for each text.", required=True),
                "default": Key(NAMES, "Where to go for any other text. Without it, that is an error."),
            }
        ),
        "function": Record({"function": _FUNCTION, "targets": Key(_TARGETS, "It lists where it may lead.", True)}),
    }
)
_WAY = Named("way", Either(NAME, _ROUTE))
NEXT = Either(_WAY, ListOf(_WAY, may_be_empty=False))

_RETRY = {
    "max_attempts": Key(COUNT, "Tries in all, with the first. 3 unless set."),
    "initial": Key(AMOUNT, "The longest first wait, in seconds. It doubles with each try."),
    "max_wait": Key(AMOUNT, "The longest wait, in seconds."),
    "on": Key(Either(NAMES, FUNCTION), "The errors that are worth another try, or a function of the error."),
}
RETRY = Named("retry", Either(Record(_RETRY), NULL))
_LIMIT = {
    "concurrency": Key(COUNT, "How many at once."),
    "per_second": Key(POSITIVE, "How many may start in a second."),
    "burst": Key(COUNT, "How many may start at once after a quiet spell."),
    "per": Key(Either(FIELD, COMPUTED), "Each value of this has a limit of its own."),
}
LIMIT = Named("limit", Record(_LIMIT))
_WAIT = {
    "first": Key(COUNT, "Go ahead after this many arrivals."),
    "grace": Key(AMOUNT, "Go ahead this many seconds after the first arrival."),
}
_STALL = {
    "score": Key(Either(FIELD, COMPUTED), "It is the number that each lap should raise.", required=True),
    "laps": Key(COUNT, "How many laps in a row may fail to raise it."),
}

COMMON = {
    "description": Key(TEXT, "A note for the file's readers."),
    "next": Key(NEXT, "A node, END, a route, or a list of them to run in parallel."),
    "needs": Key(ListOf(NAME, may_be_empty=False), "Nodes that lead here and must all arrive."),
    "timeout": Key(Either(POSITIVE, NULL), "Seconds for each attempt."),
    "retry": Key(RETRY, "How to try again after a failure."),
    "fallback": Key(MapOf(ANY), "The writes for when the attempts run out, or {function: name}."),
    "on_error": Key(Either(NAME, MapOf(NAME)), "Where to go when the attempts run out: a node, or error to node."),
    "each": Key(Either(FIELD, COMPUTED), "A list. The node runs for all its items in parallel."),
    "max_visits": Key(COUNT, "How often a run may reach this node. 100 unless set."),
    "reads": Key(ListOf(FIELD), "The only fields that the node sees."),
    "writes": Key(ListOf(NAME), "The only fields that it may set."),
    "namespace": Key(NAME, "A field under which all its writes go."),
    "limit": Key(Either(NAME, LIMIT), "A limit, or the name of a shared one."),
    "wait": Key(Record(_WAIT), "Lets this join go ahead before all have arrived."),
    "stall": Key(Record(_STALL), "Ends a loop that has stopped improving."),
}

_TYPED = MapOf(Either(TYPE, NULL))
_TASK = {
    "prompt": Key(TEXT, "It says what the model is to do.", required=True),
    "output_fields": Key(
        Named("outputs", Either(ListOf(Either(NAME, _TYPED), may_be_empty=False), _TYPED)),
        "It lists the fields that the model fills: names, or names with types.",
        required=True,
    ),
    "model": Key(NAME, "A model's name, or a key of models. FANIN_MODEL unless set."),
}
_SERVER = "an MCP server that was handed to the loader"
_SERVED = Record(
    {"server": Key(NAME, f"It names {_SERVER}.", True), "tool": Key(NAME, "One of its tools. All unless set.")}
)
_ARGUMENTS = Either(ListOf(FIELD), MapOf(Either(NAME, COMPUTED)))
_RULES = Named("rules", MapOf(Either(CONDITION, FUNCTION)))

KINDS: dict[str, dict[str, Key]] = {
    "task": _TASK,
    "agent": {
        **_TASK,
        "tools": Key(ListOf(Either(NAME, _SERVED), False), "It lists functions, and tools of MCP servers.", True),
        "max_turns": Key(COUNT, "How many model calls it may make."),
    },
    "tool": {
        "function": Key(NAME, "A function that was handed to the loader."),
        "server": Key(NAME, f"The name of {_SERVER}."),
        "tool": Key(NAME, "The server's tool; or, beside function, the name under which the call is recorded."),
        "arguments": Key(_ARGUMENTS, "Fields, or parameter to field. By default, fields named like the parameters."),
        "output": Key(NAME, "The field for the result. Without it, the result is the writes."),
    },
    "function": {"function": _FUNCTION, "destinations": Key(_TARGETS, "Where its Command may lead.")},
    "decision": _BRANCHES,
    "check": {
        "format": Key(_RULES, "Named rules that must hold before the others are tried."),
        "evidence": Key(_RULES, "Named rules that must hold."),
        "facts": Key(_RULES, "Named rules that must hold, tried last."),
        "risk": Key(_RULES, "Named rules that raise a flag if they hold."),
        "review": Key(
            ByKey({"prompt": Record({key: _TASK[key] for key in ("prompt", "model")}), "function": FUNCTION}),
            "A model or a function that may object.",
        ),
    },
    "human": {
        "question": Key(Either(TEXT, COMPUTED), "What is asked. By default, the node's description or its name."),
        "assignee": Key(Either(NAME, COMPUTED), "Whom the question is for."),
        "timeout_seconds": Key(POSITIVE, "How long the question stays open."),
        "default": Key(ANY, "The answer if it expires."),
        "answer_type": Key(TYPE, "An answer of another type is refused."),
        "suggestion": Key(ANY, "A suggested answer, or {value: expression}, or {function: name}."),
    },
    "write": {
        "submit": Key(NAME, "It names the function that makes the write.", required=True),
        "lookup": Key(Either(NAME, NULL), "It names the function that finds a write by its key, or is null.", True),
        "operation": Key(NAME, "What the write is recorded as. By default, the node's name."),
        "key": Key(Either(FIELD, COMPUTED), "It gives the idempotency key.", required=True),
        "arguments": Key(_ARGUMENTS, "Fields, or name to field. By default, the state that the node sees."),
        "otherwise": Key(NAME, "It says where to go unless the write is confirmed.", required=True),
        "idempotent": Key(FLAG, "Declares that the service ignores a repeated key."),
    },
    "graph": {
        "file": Key(TEXT, "It is the path of another graph file, from this file's folder.", required=True),
        "as": Key(NAME, "With each: the field in which the subgraph finds its item."),
    },
    "filter": {
        "fields": Key(ListOf(FIELD, may_be_empty=False), "It lists the fields to mask.", required=True),
        "phrases": Key(ListOf(NAME), "Phrases to flag."),
        "kinds": Key(ListOf(NAME), f"What to mask, among {', '.join(PATTERNS)}. All unless set."),
        "flags": Key(NAME, "The field for the phrases found. filter_flags unless set."),
    },
}

# No address and no key: a file cannot choose where the caller's key and state are sent.
_MODEL = {
    "name": Key(NAME, "The model's name at the endpoint. FANIN_MODEL unless set."),
    "input_price": Key(AMOUNT, "The price of a million input tokens."),
    "output_price": Key(AMOUNT, "The price of a million output tokens."),
    "tokens_per_minute": Key(COUNT, "A rate for all the nodes and runs that use this model."),
    "token_budget": Key(COUNT, "The most tokens that a run may use."),
    "options": Key(MapOf(ANY), "More fields for the request, such as temperature."),
}

GRAPH = Record(
    {
        "$schema": Key(TEXT, "Where an editor finds this schema."),
        "name": Key(NAME, "The graph's name in stores and traces. By default, the file's name without its ending."),
        "version": Key(NAME, "Stored with each run."),
        "description": Key(TEXT, "A note for the file's readers."),
        "state": Key(Either(MapOf(STATE_FIELD), NAME), "Field to type, or a class that was handed to the loader."),
        "inputs": Key(ListOf(FIELD), "The only fields that a run's input may have."),
        "timeout": Key(Either(POSITIVE, NULL), "The default for every node, in seconds for each attempt."),
        "retry": Key(RETRY, "The default for every node."),
        "max_steps": Key(COUNT, "A run fails rather than take more steps."),
        "models": Key(MapOf(Record(_MODEL)), "Models that nodes share, by name."),
        "limits": Key(MapOf(LIMIT), "Limits that nodes share, by name."),
        "start": Key(NEXT, "It names the first node.", required=True),
        "nodes": Key(MapOf(Tagged(COMMON, KINDS)), "It maps each node's name to its definition.", required=True),
        "end": Key(Either(ListOf(NAME), NAME), "The nodes after which a branch ends."),
    }
)


def json_schema() -> dict[str, Any]:
    """The JSON Schema of graph files, for editors."""
    definitions: Definitions = {}
    graph = GRAPH.schema(definitions)
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "A fanin graph"}
    return {**head, **graph, "definitions": definitions}
