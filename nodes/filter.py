"""The filter node, for a graph's way in and out: it masks personal data and keys, and flags listed phrases."""

import copy
import dataclasses
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from fanin import BadInput, BadWrite, Context, NodeSpec, Overwrite
from fanin.tracing.names import closest, nearest
from fanin.tracing.redaction import PATTERNS, mask

from .views import seen

_NO_TEXT = (int, float, Decimal, UUID, date, time, timedelta, Enum, type(None))
_NEAR_MISS = 0.75
"""As alike as four letters with two of them swapped."""


def filter(
    fields: Collection[str],
    *,
    phrases: Collection[str] = (),
    kinds: Collection[str] = tuple(PATTERNS),
    flags: str = "filter_flags",
) -> NodeSpec:
    """A node that masks the text in `fields`, at any depth. `kinds` are among "email", "phone", "card", "id" and "key".

    If there are `phrases`, it adds those that it finds to the field `flags`. Case, width and spacing don't matter.
    A field may be absent, but the step fails if all are, or if one looks like a slip.
    """
    for what, names in (("fields", fields), ("phrases", phrases), ("kinds", kinds)):
        if isinstance(names, str) or not all(isinstance(name, str) and name.strip() for name in names):
            raise BadInput(f"filter takes a list of texts as {what}, not {names!r}.")
    if unknown := set(kinds) - PATTERNS.keys():
        raise BadInput(f"filter knows no kind {min(unknown)!r}. Choose from {', '.join(PATTERNS)}.")
    patterns = {phrase: _pattern(phrase) for phrase in phrases}
    used = [*fields, flags] if patterns else list(fields)

    async def run(state: Any, ctx: Context) -> dict[str, Any]:
        # A hidden field would pass unmasked, and hidden flags would be erased.
        if ctx.reads is not None and (hidden := [name for name in used if name not in ctx.reads]):
            raise BadWrite(f"is a filter that cannot see {hidden[0]!r}. Take its reads= away.", hidden[0])
        values = seen(state)
        _refuse_slips(fields, values, flags)
        texts: list[str] = []
        writes: dict[str, Any] = {}

        def clean(text: str) -> str:
            texts.append(text)
            return mask(text, kinds)

        for name in fields:
            if name in values and (masked := _mapped(values[name], clean, name)) != values[name]:
                writes[name] = Overwrite(masked)
        if patterns:
            text = "\0".join(map(_folded, texts))
            earlier = values[flags] if isinstance(values.get(flags), list | tuple) else ()
            found = [phrase for phrase, pattern in patterns.items() if phrase not in earlier and pattern.search(text)]
            if not earlier:
                writes[flags] = found  # A plain write, so that a reducer can merge those of parallel filters.
            elif found:
                writes[flags] = Overwrite([*earlier, *found])
        return writes

    return NodeSpec(run, writes=used)


def _refuse_slips(fields: Collection[str], values: Mapping[str, Any], flags: str) -> None:
    """A state of any fields lets no wrong name be found before the run, and the text would pass unmasked."""
    absent = [name for name in fields if name not in values]
    others = [name for name in values if name not in fields and name != flags] if absent else []
    for name in absent:
        if "." in name:
            whole = name.partition(".")[0]
            advice = f"A filter takes whole fields, and masks at any depth: name {whole!r}."
        elif close := closest(name, others, _NEAR_MISS):
            advice = f"Did you mean {close!r}?"
        else:
            continue
        raise BadWrite(f"cannot mask {name!r}, which is no field. {advice}", name)
    if absent and len(absent) == len(fields):
        names = ", ".join(map(repr, absent))
        raise BadWrite(f"has nothing to mask: the state has no {names}. {nearest(absent[0], others)}", absent[0])


def _folded(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).casefold().replace("’", "'")
    return " ".join(re.sub("[\u00ad\u200b-\u200f\u2060\ufeff]", "", text).split())


def _pattern(phrase: str) -> re.Pattern[str]:
    """Whole words where words have spaces between them: "sue" is not in "issue"."""
    folded = _folded(phrase)
    before = "(?<![0-9a-z])" if folded[:1].isascii() and folded[:1].isalnum() else ""
    after = "(?![0-9a-z])" if folded[-1:].isascii() and folded[-1:].isalnum() else ""
    return re.compile(before + re.escape(folded) + after)


def _mapped(value: Any, clean: Callable[[str], str], field: str) -> Any:
    if isinstance(value, _NO_TEXT):
        return value
    if isinstance(value, str):
        return clean(value)
    if isinstance(value, Mapping):
        mapped: dict[Any, Any] = {}
        for key, part in value.items():
            new = _mapped(key, clean, field)
            mapped[f"{new} {len(mapped) + 1}" if new in mapped else new] = _mapped(part, clean, field)
        return mapped
    for kind in (list, tuple, set, frozenset):
        if isinstance(value, kind):
            return getattr(value, "_make", kind)([_mapped(part, clean, field) for part in value])
    if hasattr(type(value), "model_fields"):
        return value.model_copy(update={name: _mapped(part, clean, field) for name, part in value})
    if dataclasses.is_dataclass(value):
        new = copy.copy(value)
        for member in dataclasses.fields(value):
            object.__setattr__(new, member.name, _mapped(getattr(value, member.name), clean, field))
        return new
    raise BadWrite(f"cannot look for text in a {type(value).__name__} in {field!r}.", field)
