"""Masking what must not be shown: the values of secret fields, and text that looks like personal data or a key.

Every pattern has bounded repeats and starts only at a boundary, so the time is linear in the text.
"""

import copy
import json
import re
from bisect import bisect
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from itertools import takewhile
from typing import Any

from .records import jsonable

SECRET = "[secret]"
MIN_SECRET_LENGTH = 4
"""A shorter value is masked in its own field, but not looked for in other text, where it would match by chance."""

_FRAGMENT = 8
"""How much of either end of a secret is taken for it."""
_FEW = 200
"""Up to this many, searching a text for each secret is quicker than looking up each part of the text."""

_WORD = "0-9A-Za-z"  # Not \w: Chinese has no spaces, so a number may touch a word.
_GAP = r"[ \u00a0.\-]"

PATTERNS = {
    "key": rf"""
        (?<![{_WORD}_-]) (?: (?:sk|pk|rk)[-_][{_WORD}_-]{{16,300}}
            | (?:gh[pousr]|github_pat|hf|npm|whsec)_[{_WORD}_]{{20,300}}
            | (?:xox[abeprs]|glpat)-[{_WORD}_-]{{10,300}} | (?:AKIA|ASIA)[0-9A-Z]{{16}} | AIza[{_WORD}_-]{{35}}
            | eyJ[{_WORD}_-]{{8,4000}}\.[{_WORD}_-]{{8,8000}}\.[{_WORD}_-]{{0,2000}} )
        | (?<=[Bb]earer[ ]) [{_WORD}._~+/=-]{{16,4000}}
        | (?i: (?:api[ _-]?key|secret|token|password)["']?[ ]?[:=][ ]?["']? ) (?P<value>[^\s"'&,;\[]{{8,300}})""",
    "email": rf"""(?<![{_WORD}_À-ɏ]) [{_WORD}_À-ɏ] [{_WORD}._%+'À-ɏ-]{{0,63}}
        [@＠] (?:[{_WORD}À-ɏ-]{{1,63}}\.){{1,8}} [A-Za-z]{{2,24}}""",
    "id": rf"""(?<![\d{_WORD}]) (?: \d{{3}}-\d\d-\d{{4}}
        | \d{{6}}[ ]?(?:19|20)\d\d[01]\d[0-3]\d[ ]?\d{{3}}[\dXx] ) (?![\d{_WORD}])""",
    "card": rf"""(?<![\d{_WORD}]) (?<!\d[.\-]) (?: \d{{13,19}} | \d{{4}}{_GAP}\d{{6}}{_GAP}\d{{4,5}}
        | \d{{4}} (?:{_GAP}\d{{4}}){{3}} (?P<tail>{_GAP}\d{{3}})? ) (?![\d{_WORD}])""",
    "phone": rf"""(?<![\d{_WORD}]) (?<![\d{_WORD}][.\-]) (?: [+＋]\d{{1,3}} (?:{_GAP}?\(?\d\)?){{7,13}}
        | 1[3-9]\d {_GAP}? \d{{4}} {_GAP}? \d{{4}}
        | (?:1{_GAP})? (?:\([2-9]\d\d\)|[2-9]\d\d) {_GAP}? \d{{3}} {_GAP}? \d{{4}}
        | \(?0[1-9]\d{{0,3}}\)? [ \-]? \d{{3,4}} [ \-]? \d{{4}} ) (?![\d{_WORD}]) (?![.\-]\d)""",
}


@cache
def _compiled(kind: str) -> re.Pattern[str]:
    return re.compile(PATTERNS[kind], re.VERBOSE)


def mask(text: str, kinds: Collection[str] = PATTERNS.keys()) -> str:
    """`text` with each thing that is recognised replaced by its kind, such as "[email]"."""
    for kind in PATTERNS:
        if kind in kinds:
            text = _compiled(kind).sub(lambda match, kind=kind: _masked(kind, match), text)  # type: ignore[misc]
    return text


def _masked(kind: str, match: re.Match[str]) -> str:
    text = match[0]
    if kind == "card" and not _passes_luhn(text):
        tail = match["tail"]  # It may be the security code.
        return "[card]" if tail and _passes_luhn(text.removesuffix(tail)) else text
    if kind == "key" and match["value"]:
        return text.removesuffix(match["value"]) + "[key]"
    return f"[{kind}]"


def _passes_luhn(text: str) -> bool:
    digits = [int(letter) for letter in reversed(text) if letter.isdecimal()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


class Redactor:
    """Masks one run's text. It learns the values of the run's secret fields, so as to know them anywhere."""

    def __init__(self, fields: Collection[str] = ()) -> None:
        self.fields = fields
        self._kinds: Collection[str] = PATTERNS.keys()
        self._secrets: set[str] = set()
        self._heads, self._tails = _Beginnings(), _Beginnings()
        self._last: dict[str, object] = {}

    def of_secrets_alone(self) -> Redactor:
        """One that leaves what only looks like personal data or a key."""
        narrower = copy.copy(self)
        narrower._kinds = ()
        return narrower

    def learn(self, values: Mapping[str, Any]) -> None:
        for name in self.fields:
            if name in values and values[name] is not self._last.get(name):
                self._last[name] = values[name]
                value = values[name]
                keys = [key for key in value if isinstance(key, str)] if isinstance(value, Mapping) else []
                for text in (*_leaves(jsonable(value)), *(key for key in keys if len(key) >= _FRAGMENT)):
                    if len(text) >= MIN_SECRET_LENGTH and text not in self._secrets:
                        self._add(text)

    def _add(self, secret: str) -> None:
        quoted = repr(secret), ascii(secret), json.dumps(secret), json.dumps(secret, ensure_ascii=False)
        self._secrets.add(secret)
        for form in {secret, *(form[1:-1] for form in quoted)}:  # Also as a message would quote it.
            self._heads.add(form)
            self._tails.add(form[::-1])

    def text(self, text: str) -> str:
        if not self._secrets:
            return mask(text, self._kinds)
        # A message may have cut a secret short, or cut out its middle: its head or its tail is enough.
        spans = [*self._heads.places(text)]
        spans += ((len(text) - end, len(text) - start) for start, end in self._tails.places(text[::-1]))
        parts: list[str] = []
        done = 0
        for start, end in sorted(spans):
            if start >= done:
                parts += text[done:start], SECRET
            done = max(done, end)
        return mask("".join(parts) + text[done:], self._kinds)

    def value(self, value: Any) -> Any:
        """`value` in JSON's types, masked. A secret field's name hides what is under it, at any depth."""
        return self._json(jsonable(value))

    def _json(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.text(key): SECRET if key in self.fields else self._json(part) for key, part in value.items()}
        if isinstance(value, list):
            return [self._json(part) for part in value]
        if isinstance(value, str):
            return self.text(value)
        return SECRET if type(value) in (int, float) and str(value) in self._secrets else value


class _Beginnings:
    """Finds where any of its secrets begins in a text, in a time that does not grow with their number."""

    def __init__(self) -> None:
        self._by_head: dict[str, list[str]] = {}
        self._longest = 0

    def add(self, secret: str) -> None:
        alike = self._by_head.setdefault(secret[:_FRAGMENT], [])
        alike.insert(bisect(alike, secret), secret)
        self._longest = max(self._longest, len(secret))

    def places(self, text: str) -> Iterator[tuple[int, int]]:
        heads = self._by_head.keys() if len(self._by_head) < _FEW else self._by_head.keys() & _fragments(text)
        for head in heads:
            alike, start = self._by_head[head], text.find(head)
            while start >= 0:
                # In sorted order, a neighbour of the text shares the most with it.
                rest = text[start : start + self._longest]
                at = bisect(alike, rest)
                yield start, start + max(_shared(secret, rest) for secret in alike[max(0, at - 1) : at + 1])
                start = text.find(head, start + len(head))


def _fragments(text: str) -> Iterator[str]:
    return (text[at : at + size] for at in range(len(text)) for size in range(MIN_SECRET_LENGTH, _FRAGMENT + 1))


def _shared(one: str, other: str) -> int:
    """How many characters both begin with."""
    return sum(takewhile(bool, map(str.__eq__, one, other, strict=False)))


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _leaves(part)
    elif value is not None and type(value) is not bool:
        yield str(value)
