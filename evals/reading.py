"""From a plain value to a `Case`. Every key, node, field and operation in it must be one that the graph has."""

import builtins
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, get_args

from fanin import END, START, BadWrite, Retryable

from ..nodes import Model, Rejected
from ..nodes.files.problems import Source, Where
from ..schema import Values
from ..tracing.names import nearest
from ..tracing.records import jsonable
from . import checks as ready_made
from .cases import ALWAYS, Case, Check, ExactPath, ExpectedWrite, Fault, FaultKind, LoosePath, Status, ToolResult
from .judge import judged
from .matching import condition_problem
from .outline import Outline

_EXPECTATIONS = ("expected_status", "expected_path", "expected_state", "expected_evidence", "expected_writes", "checks")
_SCRIPT = ("thread_state", "earlier_inputs", "answers", "node_results", "tool_results", "faults")
KEYS = ("case_id", "input", "note", "tags", *_SCRIPT, *_EXPECTATIONS)

_ON_WRITES = ("timeout_after_write", "crash_after_write", "lookup_error")
ERRORS: dict[str, type[Exception]] = {
    name: cls
    for name, cls in {"Rejected": Rejected, "Retryable": Retryable, **vars(builtins)}.items()
    if isinstance(cls, type) and issubclass(cls, Exception) and not name.startswith(("Unicode", "Stop", "ExceptionG"))
}


class Reader:
    """Reads one case. Problems go to `source`, and the case is then not fit to run."""

    def __init__(
        self, source: Source, outline: Outline, checks: Mapping[str, Callable[..., Any]], judge: Model | str | None
    ) -> None:
        self._report = source.report
        self._source = source
        self._outline = outline
        self._checks = checks
        self._judge = judge
        self._in_thread = False

    def case(self, value: Any) -> Case:
        given = self._record(value, (), "A case", KEYS, needed=("case_id", "input"))
        readers: dict[str, Callable[[Any, Where], Any]] = {
            "case_id": self._text,
            "input": self._input,
            "tags": self._each(self._text),
            "thread_state": self._fields,
            "earlier_inputs": self._each(self._input),
            "answers": self._answers,
            "node_results": self._node_results,
            "tool_results": self._each(self._tool_result),
            "faults": self._each(self._fault),
            "expected_status": lambda value, where: self._one_of(value, where, "a status", get_args(Status)),
            "expected_path": self._path,
            "expected_state": self._expected_state,
            "expected_evidence": self._each(lambda value, where: jsonable(value)),
            "expected_writes": self._each(self._write),
            "checks": self._each(self.check),
        }
        self._in_thread = "thread_state" in given
        parts: dict[str, Any] = {"case_id": "", "input": {}}
        parts |= {key: readers[key](value, (key,)) for key, value in given.items() if key in readers}
        return Case(file=str(self._source.path), line=self._source.lines.get(()), **parts)

    # Shapes

    def _mapping(self, value: Any, where: Where, what: str = "This") -> dict[str, Any]:
        if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            return dict(value)
        self._report(where, f"{what} must be a mapping of names to values, not {_kind(value)}.")
        return {}

    def _record(
        self, value: Any, where: Where, what: str, keys: Collection[str], needed: Collection[str] = ()
    ) -> dict[str, Any]:
        record = self._mapping(value, where, what)
        for key in record:
            if key not in keys:
                self._report((*where, key), f"{what} has no such key. {nearest(key, keys)}")
        for key in needed if isinstance(value, Mapping) else ():
            if key not in record:
                self._report(where, f"{what} needs {key!r}.")
        return record

    def _each(self, read: Callable[[Any, Where], Any]) -> Callable[[Any, Where], list[Any]]:
        def each(value: Any, where: Where) -> list[Any]:
            if not isinstance(value, list | tuple):
                self._report(where, f"This must be a list, not {_kind(value)}.")
                return []
            return [read(item, (*where, index)) for index, item in enumerate(value)]

        return each

    def _text(self, value: Any, where: Where) -> str:
        if type(value) in (int, float):
            return self._source.spellings.get(where, str(value))
        if not isinstance(value, str) or not value.strip():
            self._report(where, f"This must be text, not {_kind(value)}.")
            return ""
        return value

    def _one_of(self, value: Any, where: Where, what: str, known: Collection[str]) -> Any:
        name = self._text(value, where)
        if name and name not in known:
            self._report(where, f"{name[:80]!r} is not {what}. {nearest(name, known)}")
        return name

    def _node(self, value: Any, where: Where) -> str:
        return str(self._one_of(value, where, "a node of the graph", self._outline.nodes))

    def _has_field(self, name: str, where: Where, node: str | None = None) -> bool:
        schema = self._outline.schema if node is None else self._outline.plans[node].schema
        if not (known := schema.has(name)):
            self._report(where, f"The state has no field {name[:80]!r}. {nearest(name, schema.fields)}")
        return known

    # The script

    def _fields(self, value: Any, where: Where) -> dict[str, Any]:
        fields = self._mapping(value, where)
        return self._outline.typed({name: fields[name] for name in fields if self._has_field(name, (*where, name))})

    def _input(self, value: Any, where: Where) -> dict[str, Any]:
        problems = len(self._source.problems)
        fields = self._fields(value, where)
        allowed = self._outline.app.plan.inputs
        for name in fields if allowed is not None else ():
            self._one_of(name, (*where, name), "one of the graph's inputs", allowed or ())
        if problems == len(self._source.problems):
            try:
                self._outline.schema.begin(fields, Values(), {})
            except BadWrite as error:
                # A field that is missing may come from the thread.
                if error.field in fields or not self._in_thread:
                    self._report((*where, error.field) if error.field else where, f"The input {error.args[0]}")
        return fields

    def _answers(self, value: Any, where: Where) -> Any:
        as_given = self._each(lambda value, where: value)
        if not isinstance(value, Mapping):
            return as_given(value, where)
        return {self._node(node, (*where, node)): as_given(value[node], (*where, node)) for node in value}

    def _node_results(self, value: Any, where: Where) -> dict[str, Any]:
        results = {}
        for node, writes in self._mapping(value, where).items():
            if self._node(node, (*where, node)) in self._outline.nodes:
                results[node] = self._outline.typed(self._mapping(writes, (*where, node)), node)
                for name in results[node] if self._outline.nodes[node].namespace is None else ():
                    self._has_field(name, (*where, node, name), node)
        return results

    def _tool_result(self, value: Any, where: Where) -> ToolResult:
        given = self._record(value, where, "A tool result", ToolResult._fields, needed=("node", "tool", "result"))
        readers = {"node": self._node, "tool": self._text, "key": self._text}
        read = {key: readers[key](given[key], (*where, key)) for key in readers if key in given}
        return ToolResult(read.get("node", ""), read.get("tool", ""), given.get("result"), read.get("key"))

    def _fault(self, value: Any, where: Where) -> Fault:
        given = self._record(value, where, "A fault", Fault._fields, needed=("node", "kind"))
        if "node" not in given or "kind" not in given:
            return Fault("", "error")
        place = self._node(given["node"], (*where, "node"))
        kind = self._one_of(given["kind"], (*where, "kind"), "a kind of fault", get_args(FaultKind))
        if kind in _ON_WRITES and place in self._outline.nodes and not self._outline.nodes[place].outside:
            self._report((*where, "kind"), f"{kind} is for a write node, and {place!r} is none.")
        times = given.get("times", 1)
        if times == "always" and kind.startswith("crash"):
            self._report((*where, "times"), "A run that always crashes never ends. Give a number.")
        elif times != "always" and (type(times) is not int or times < 1):
            self._report((*where, "times"), "This must be a whole number from 1, or 'always'.")
        if "error" in given and kind not in ("error", "lookup_error"):
            self._report((*where, "error"), "Only the kinds 'error' and 'lookup_error' take this.")
        error = self._one_of(given.get("error", "ConnectionError"), (*where, "error"), "an error to raise", ERRORS)
        message = self._text(given["message"], (*where, "message")) if "message" in given else None
        return Fault(place, kind, ALWAYS if times == "always" else times, ERRORS.get(error, ConnectionError), message)

    # The expectations

    def _path(self, value: Any, where: Where) -> ExactPath | LoosePath:
        if isinstance(value, Mapping):
            given = self._record(value, where, "A path", LoosePath._fields)
            includes, excludes = (
                self._each(self._node)(given.get(key, []), (*where, key)) for key in LoosePath._fields
            )
            if both := set(includes) & set(excludes):
                self._report(where, f"{min(both)!r} is both included and excluded.")
            if not includes and not excludes:
                self._report(where, "Every path fits this. Name nodes under 'includes' or 'excludes'.")
            return LoosePath(includes, excludes)
        groups = self._each(lambda value, where: list(self._group(value, where)))(value, where)
        return ExactPath([group for group in groups if group])

    def _group(self, value: Any, where: Where) -> Iterator[str]:
        if isinstance(value, list | tuple):
            for index, item in enumerate(value):
                yield from self._group(item, (*where, index))
        elif value not in (START, END):
            name = self._node(value, where)
            if name in self._outline.nodes and name not in self._outline.outermost:
                self._report(where, f"A subgraph is one node of an exact path. Put {name!r} under 'includes'.")
            yield name

    def _conditions(self, value: Any, where: Where) -> dict[str, Any]:
        expected: dict[str, Any] = jsonable(self._mapping(value, where))
        for key, condition in expected.items():
            if problem := condition_problem(condition):
                self._report((*where, key), problem)
        return expected

    def _expected_state(self, value: Any, where: Where) -> dict[str, Any]:
        expected = self._conditions(value, where)
        for key in expected:
            if not self._outline.schema.has(key):
                self._has_field(key.partition(".")[0], (*where, key))
        return expected

    def _write(self, value: Any, where: Where) -> ExpectedWrite:
        given = self._record(value, where, "A write", ExpectedWrite._fields, needed=("operation",))
        operation = self._text(given["operation"], (*where, "operation")) if "operation" in given else ""
        if operation and self._outline.operations is not None:
            self._one_of(operation, (*where, "operation"), "an operation of a write node", self._outline.operations)
        if not isinstance(idempotent := given.get("idempotent", False), bool):
            self._report((*where, "idempotent"), "This must be true or false.")
        return ExpectedWrite(operation, idempotent, self._conditions(given.get("arguments", {}), (*where, "arguments")))

    def check(self, value: Any, where: Where) -> Check | None:
        if callable(value):
            return Check(getattr(value, "__name__", "check"), value)
        if not isinstance(value, Mapping):
            known = {"no_key_written_twice": ready_made.no_key_written_twice, **self._checks}
            name = self._one_of(value, where, "a ready-made check, or one of those given in Python", known)
            return Check(name, known[name]) if name in known else None
        if len(given := self._record(value, where, "A check", ("no_write_before", "model"))) != 1:
            self._report(where, "A check has one key. Make each an item of the list.")
        elif "no_write_before" in given:
            node = self._node(given["no_write_before"], (*where, "no_write_before"))
            return Check("no_write_before", ready_made.no_write_before(node))
        elif "model" in given and self._judge is None:
            self._report(where, "This check needs a model. Name one with --judge, or judge= in Python.")
        elif "model" in given and self._judge is not None:
            return Check("model", judged(self._text(given["model"], (*where, "model")), self._judge))
        return None


def _kind(value: Any) -> str:
    if isinstance(value, str):
        return "text" if value.strip() else "empty text"
    kinds = {dict: "a mapping", list: "a list", bool: "true or false", type(None): "nothing"}
    return kinds.get(type(value), "a number" if isinstance(value, int | float) else f"a {type(value).__name__}")
