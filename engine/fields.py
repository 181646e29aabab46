"""One field of the state: which writes it admits, and how it takes them."""

import inspect
import reprlib
from annotationlib import Format
from collections import abc
from typing import Any, get_origin

from . import hints
from .errors import BadWrite, MergeError
from .fitting import test_for, test_for_part
from .frozen import (
    ATOMS,
    MISSING,
    SETTLED,
    FrozenDict,
    FrozenList,
    FrozenSet,
    Watched,
    freeze,
    refreeze,
    replacement,
    too_deep,
)
from .reducers import BUILT_IN, SELECTING, Overwrite, Reducer, Several, fold_built_in, fold_custom, once
from .tracing.errors import describe

_EMPTY: dict[Any, Any] = {
    **dict.fromkeys([list, abc.Sequence, abc.MutableSequence], FrozenList()),
    **dict.fromkeys([dict, abc.Mapping, abc.MutableMapping], FrozenDict()),
    **dict.fromkeys([set, abc.Set, abc.MutableSet], FrozenSet()),
    int: 0,
    float: 0,  # Not 0.0, which would make a float of every sum of integers.
}


class Secret:
    """Marks a field whose value is masked in spans, logs and reports: `Annotated[str, Secret]`."""


class Field:
    """`kind` is "plain", "custom" or the name of a built-in reducer."""

    def __init__(self, name: str, annotation: Any) -> None:
        self.name = name
        self.hint, metadata = hints.unwrap(annotation)
        members = [hints.unwrap(member) for member in hints.options(self.hint) if member is not type(None)]
        if len(members) == 1 and members[0][0] is not self.hint:
            metadata = members[0][1] + metadata  # `Annotated[list, add] | None` has a reducer too.
        self.reducers: list[Reducer] = [item for item in metadata if _is_reducer(item)]
        self.secret = hints.marked(annotation, Secret)
        self.reducer = self.reducers[-1] if self.reducers else None
        self.kind = "plain" if self.reducer is None else _name_of(self.reducer)
        self.reduces = self.reducer is not None and self.reducer is not once
        self.fits = test_for(self.hint)
        self.exact: type | None = self.hint if isinstance(self.hint, type) and self.hint in ATOMS else None
        """A write of just this type needs no test and no freezing."""
        self.container: Any = (get_origin(members[0][0]) or members[0][0]) if len(members) == 1 else None
        accumulates = self.reducer is not None and not any(self.reducer is other for other in SELECTING)
        self.empty = _EMPTY.get(self.container, MISSING) if accumulates else MISSING

    def make_namespace(self) -> bool:
        """Let nodes write under this field, key by key. Gives whether it can hold a dict."""
        if self.reducer is None:
            self.kind, self.reduces = "namespace", True
        if hints.is_typed_dict(self.container):
            self.fits = test_for_part(self.container)
        return self.kind != "once" and self.fits({})

    def problems(self) -> abc.Iterator[str]:
        if len(self.reducers) > 1:
            yield f"The field {self.name!r} has {len(self.reducers)} reducers. Keep one."
        if self.kind == "custom" and self.reducer is not None:
            try:
                inspect.signature(self.reducer, annotation_format=Format.FORWARDREF).bind(None, None)
            except TypeError:
                yield f"The reducer of {self.name!r} must take two arguments, (old, new)."
            except ValueError:
                pass  # Some built-ins, such as max, have no signature.
            if inspect.iscoroutinefunction(self.reducer):
                yield f"The reducer of {self.name!r} is async. A reducer is a plain, pure function."
        needed = {"append": list, "merge": dict}.get(self.kind)
        if needed and self.container in (*ATOMS, *_EMPTY, tuple) and not issubclass(needed, self.container):
            yield f"{self.kind} is for a {needed.__name__}, but {self.name!r} is {hints.show(self.hint)}."

    def admit(self, write: Any, watched: Watched, old: Any = None) -> Any:
        """The write as the state will hold it: tested and frozen. What it keeps of `old` was tested before."""
        replaces = type(write) is Overwrite
        value = write.value if replaces else write
        if self.reduces:
            old = None
        try:
            if (replaces or self.kind != "custom") and not self.fits(value, old):
                raise self.refusal(value)
        except RecursionError:
            raise too_deep(self.name) from None
        if self.reduces:
            value = freeze(value, self.name, watched)
            return Overwrite(value) if replaces else value
        return replacement(old, value, self.name, watched)

    def refusal(self, value: Any, reason: str = "") -> BadWrite:
        if not reason:
            kind = (
                type(value).__name__.replace("Frozen", "").lower() if type(value) in SETTLED else type(value).__name__
            )
            reason = f"it takes {hints.show(self.hint)}, and this {kind} doesn't fit"
            if self.reduces and self.fits([value]):
                reason += ". Wrap it in a list"
        error = BadWrite(f"wrote a wrong value to {self.name!r}: {reason}.", self.name)
        # A note shows in a traceback but not in a span, which must carry no state.
        error.add_note(f"The value was {reprlib.repr(value)}")
        return error

    def reduce(self, old: Any, write: Any, watched: Watched) -> Any:
        """The field's value after `write`. `old` may be MISSING: then the first write is taken as it is."""
        writes: abc.Sequence[Any] = write.writes if type(write) is Several else (write,)
        if type(writes[0]) is Overwrite:
            old, writes = writes[0].value, writes[1:]
        elif old is MISSING:
            old, writes = writes[0], writes[1:]
        if not writes:
            return old
        try:
            if self.kind == "custom" and self.reducer is not None:
                new = fold_custom(self.reducer, old, writes)
            else:
                new = fold_built_in(self.kind, old, writes)
            return new if type(new) in SETTLED else refreeze(old, new, self.name, watched)
        except Exception as error:
            raise MergeError(f"The reducer of {self.name!r} raised {describe(error)}", self.name) from error


def _is_reducer(item: object) -> bool:
    return callable(item) and not isinstance(item, type)


def _name_of(reducer: Reducer) -> str:
    return next((name for known, name in BUILT_IN.items() if known is reducer), "custom")
