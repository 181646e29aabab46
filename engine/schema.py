"""The state's schema: it checks writes and applies them.

Whatever the user declared, the engine holds state as one frozen dict of *values*. A TypedDict or dict schema shows that
dict to nodes as it is; `models` puts a dataclass or pydantic face on it.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from .errors import BadWrite
from .fields import Field
from .frozen import MISSING, FrozenDict, Watched, replacement, thaw, watch_latest
from .reducers import Overwrite
from .tracing.names import nearest

Values = FrozenDict
Writes = dict[str, Any]


class _NotingValues(FrozenDict, refuses=""):
    __slots__ = ("read",)
    read: dict[str, None]

    def __getitem__(self, name: str) -> Any:
        self.read[name] = None
        return dict.__getitem__(self, name)

    def __contains__(self, name: Any) -> bool:
        self.read[name] = None
        return dict.__contains__(self, name)

    def get(self, name: str, default: Any = None) -> Any:
        self.read[name] = None
        return dict.get(self, name, default)


class Schema:
    """An open one admits other fields too."""

    view: Callable[[Values], Any] | None = None
    """Turns values into what a node is given. None: the values themselves."""

    validates = False
    """Whether it has rules beyond the types of its fields."""

    def __init__(
        self, annotations: Mapping[str, Any], required: Collection[str] = (), *, is_open: bool = False
    ) -> None:
        self.open = is_open
        self.fields = {
            name: hint if isinstance(hint, Field) else Field(name, hint) for name, hint in annotations.items()
        }
        self.reduced = {name: field for name, field in self.fields.items() if field.reduces}
        self.once = frozenset(name for name, field in self.fields.items() if field.kind == "once")
        self.empty = Values({name: field.empty for name, field in self.fields.items() if field.empty is not MISSING})
        self.secrets = frozenset(name for name, field in self.fields.items() if field.secret)
        self.required = frozenset(required)
        self.supplied = set(self.empty)
        """The fields that every state has."""

    def add_namespace(self, name: str) -> bool:
        """Gives whether the field can be one."""
        field = self.fields.get(name) or self.fields.setdefault(name, Field(name, dict[str, Any]))
        if not field.make_namespace():
            return False
        self.reduced[name] = field
        return True

    def problems(self) -> Iterator[str]:
        for field in self.fields.values():
            yield from field.problems()

    def has(self, name: object) -> bool:
        return name in self.fields or (self.open and isinstance(name, str))

    def check(self, writes: Mapping[str, Any], values: Values, watched: Watched, whole: bool = True) -> Writes:
        """Writes that may be applied to `values`: known fields, right types, frozen.

        `whole`: the state that they give is validated too. That is done once for all the items of a step.
        """
        checked = {}
        fields = self.fields
        for name, value in writes.items():
            field = fields.get(name)
            if field is None:
                value = self._admit_undeclared(name, value, watched, values.get(name))
            elif type(value) is not field.exact:
                value = field.admit(value, watched, values.get(name))
            checked[name] = value
        return checked

    def validate(self, values: Values, written: Collection[str]) -> None:
        """Refuse a state that breaks the schema's own rules."""

    def start(self, defaults: Writes) -> Values:
        """The state before the input. Its empty values are its own, since C code can change even a frozen list."""
        values = Values(self.empty)
        for name, value in self.empty.items():
            dict.__setitem__(values, name, type(value)())
        dict.update(values, defaults)
        return values

    def check_alone(self, name: str, write: Any) -> None:
        """Refuse a write that fits no state at all."""
        Schema.check(self, {name: write}, self.empty, {})

    def _admit_undeclared(self, name: str, value: Any, watched: Watched, old: Any = None) -> Any:
        if not self.has(name):
            hint = "Field names are strings." if self.open else nearest(name, self.fields)
            raise BadWrite(f"wrote to {name!r}, which is not a field of the state. {hint}", name)
        return replacement(old, value.value if type(value) is Overwrite else value, name, watched)

    def apply(self, values: Values, writes: Writes, watched: Watched) -> Values:
        if not writes:
            return values
        new = values | writes
        reduced = self.reduced
        if reduced:
            for name in writes:
                if name in reduced:
                    new[name] = value = reduced[name].reduce(values.get(name, MISSING), writes[name], watched)
                    watch_latest(value, name, watched)
        return Values(new)

    def begin(self, given: Any, inherited: Values, watched: Watched) -> tuple[Writes, Writes]:
        """Check a run's input. Gives the defaults of the fields that nothing else supplies, and the input's writes."""
        if not isinstance(given, Mapping):
            raise BadWrite(f"is a {type(given).__name__}. Pass a dict of fields.")
        return {}, self.check(given, inherited, watched)

    def noting(self, values: Values, read: dict[str, None]) -> Any:
        """A view that adds to `read` the name of each field that is looked at."""
        view = _NotingValues(values)
        view.read = read
        return view

    def complete(self, values: Values, watched: Watched) -> Values:
        """With the defaults of the fields that were added since `values` were stored."""
        return values

    def export(self, values: Values) -> Any:
        """The caller's own ordinary copy of the state."""
        return thaw(values)
