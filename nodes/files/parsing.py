"""From a JSON or YAML file to plain values, with the line of each.

Both formats become one stream of tokens, so that the limits and the rule against duplicate keys are the same for both,
and hold before anything large has been built.
"""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

import yaml

from .problems import Source, Where

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000
MAX_ANCHORED_VALUES = 1_000_000
MAX_DEPTH = 40

UNREADABLE: Any = sentinel("UNREADABLE")

_TOO_LARGE = f"The file is too large: over {MAX_VALUES:,} values or 1 MB, counting aliases."
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|[{}\[\]\n]|[^\s,:{}\[\]"]+')
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,99})")
_FLOAT = re.compile(r"[-+]?((0|[1-9][0-9]{0,99})(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_SURROGATE = re.compile("[\ud800-\udfff]")
# As in YAML 1.2, where `no`, `on` and dates are text.
_WORDS = {
    spelling: value
    for word, value in {"true": True, "false": False, "null": None, "~": None, "": None}.items()
    for spelling in (word, word.title(), word.upper())
}


class Token(NamedTuple):
    kind: Literal["{", "[", "end", "quoted", "bare", "alias"]
    line: int
    text: str = ""
    anchor: str | None = None


class Refused(Exception):
    def __init__(self, message: str, line: int | None = None) -> None:
        self.message, self.line = message, line


def read(source: Source) -> Any:
    """The file's value, or UNREADABLE. Problems go to `source`."""
    try:
        text = _text(source)
        tokens = json_tokens(text) if source.path.suffix.lower() == ".json" else yaml_tokens(text)
        aliases = Aliases(MAX_VALUES, MAX_BYTES, _TOO_LARGE)
        stream = aliases.one_value(tokens)
        if (first := next(stream, None)) is None:
            raise Refused("The file is empty. A graph has start, nodes and end.")
        source.lines[()] = first.line
        value = value_of(first, stream, (), source)
        source.size = aliases.characters
        if second := next(tokens, None):
            raise Refused("A second document starts here. Keep one graph in a file.", second.line)
        return value
    except Refused as refusal:
        message, line = refusal.message, refusal.line
    except ValueError, OverflowError:  # PyYAML lets these out for an escape that is no character.
        message, line = "This is not YAML: it has an escape or a directive that cannot be read.", None
    source.lines.clear()
    source.report((), message, line)
    return UNREADABLE


def _text(source: Source) -> str:
    try:
        with source.path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise Refused(f"The file is larger than {MAX_BYTES:,} bytes. Split it into graph nodes.")
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Refused("This is not UTF-8. Save the file as UTF-8.", data.count(b"\n", 0, error.start) + 1) from None
    except (OSError, ValueError) as error:
        raise Refused(f"The file cannot be read: {getattr(error, 'strerror', error)}.") from None


def json_tokens(text: str) -> Iterator[Token]:
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        raise Refused(f"This is not JSON: {error.msg} (column {error.colno}).", error.lineno) from None
    except RecursionError:
        raise Refused(f"Values may be nested {MAX_DEPTH} deep.") from None
    line = 1
    for match in _JSON_TOKEN.finditer(text):
        word = match.group()
        if word == "\n":
            line += 1
        elif word in ("{", "["):
            yield Token("{" if word == "{" else "[", line)
        elif word in ("}", "]"):
            yield Token("end", line)
        elif word.startswith('"'):
            yield Token("quoted", line, json.loads(word))
        elif isinstance(_scalar(word), str):
            raise Refused(f"{word[:40]} is not a number that a graph can use.", line)
        else:
            yield Token("bare", line, word)


def yaml_tokens(text: str) -> Iterator[Token]:
    try:
        for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            line, tag = event.start_mark.line + 1 if event.start_mark else 1, getattr(event, "tag", None)
            if tag not in (None, "tag:yaml.org,2002:str"):
                raise Refused(f"The tag {tag!r} is not allowed. Put text that starts with ! in quotes.", line)
            if isinstance(event, yaml.ScalarEvent):
                yield Token("quoted" if event.style or tag else "bare", line, event.value, event.anchor)
            elif isinstance(event, yaml.AliasEvent):
                yield Token("alias", line, event.anchor or "")
            elif isinstance(event, yaml.CollectionStartEvent):
                yield Token("{" if isinstance(event, yaml.MappingStartEvent) else "[", line, anchor=event.anchor)
            elif isinstance(event, yaml.CollectionEndEvent):
                yield Token("end", line)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        hint = "Indent with spaces, and put text in quotes if it starts with a quote or a sign, or holds ': '."
        raise Refused(f"This is not YAML: {error.problem}. {hint}", mark.line + 1 if mark else None) from None
    except yaml.YAMLError as error:
        raise Refused(f"This is not YAML: {str(error).splitlines()[0]}.") from None


class Aliases:
    """Replaces each alias with the tokens of its anchor, which count towards the size of a value each time."""

    def __init__(self, most_tokens: int, most_characters: int, too_large: str) -> None:
        self._most_tokens, self._most_characters, self._too_large = most_tokens, most_characters, too_large
        self._anchors: dict[str, list[Token]] = {}
        self._held = 0
        self.characters = 0
        """Of the latest value, so far."""

    def one_value(self, tokens: Iterable[Token]) -> Iterator[Token]:
        """Takes no more of `tokens` than their first value. Later values may refer to its anchors."""
        seen: list[Token] = []
        opened: list[tuple[str | None, int]] = []
        self.characters = 0
        for token in tokens:
            if token.kind == "alias" and token.text not in self._anchors:
                raise Refused(f"The alias *{token.text} has no anchor that ends before it.", token.line)
            start = len(seen)
            seen += self._anchors[token.text] if token.kind == "alias" else [token]
            self.characters += sum(len(new.text) for new in seen[start:])
            if len(seen) > self._most_tokens or self.characters > self._most_characters:
                raise Refused(self._too_large, token.line)
            if _SURROGATE.search(token.text):
                raise Refused("This text has a \\u escape that is only half of a character.", token.line)
            anchor, first = opened.pop() if token.kind == "end" else (token.anchor, start)
            if token.kind in ("{", "["):
                opened.append((anchor, first))
            elif anchor:
                self._held += len(seen) - first - len(self._anchors.get(anchor, ()))
                self._anchors[anchor] = seen[first:]
                if self._held > MAX_ANCHORED_VALUES:
                    raise Refused(f"The anchors of a file may hold {MAX_ANCHORED_VALUES:,} values.", token.line)
            yield from seen[start:]
            if not opened:
                return


def _scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    return int(text) if _INTEGER.fullmatch(text) else float(text) if _FLOAT.fullmatch(text) else text


def value_of(token: Token, stream: Iterator[Token], where: Where, source: Source) -> Any:
    if len(where) > MAX_DEPTH:
        raise Refused(f"Values may be nested {MAX_DEPTH} deep.", token.line)
    if token.kind == "{":
        return _mapping(stream, where, source)
    if token.kind == "[":
        items: list[Any] = []
        while (item := next(stream)).kind != "end":
            source.lines[*where, len(items)] = item.line
            items.append(value_of(item, stream, (*where, len(items)), source))
        return items
    value = _scalar(token.text) if token.kind == "bare" else token.text
    if isinstance(value, int | float):
        source.spellings[where] = token.text
    return value


def _mapping(stream: Iterator[Token], where: Where, source: Source) -> dict[str, Any]:
    own: dict[str, Any] = {}
    merged: dict[str, Any] = {}
    lines: dict[str, int] = {}
    while (key := next(stream)).kind != "end":
        if key.kind in ("{", "["):
            raise Refused("A key must be text. Put text that starts with { or [ in quotes.", key.line)
        place = (*where, key.text)
        if key.text in lines:
            source.report(place, f"This key is already on line {lines[key.text]}. Keep one.", key.line)
            value_of(next(stream), stream, place, Source(source.path))
            continue
        lines[key.text] = key.line
        if key.kind == "bare" and key.text == "<<":
            merged = _merged(next(stream), stream, where, source)
        else:
            source.lines[place] = key.line
            own[key.text] = value_of(next(stream), stream, place, source)
    return merged | own


def _merged(token: Token, stream: Iterator[Token], where: Where, source: Source) -> dict[str, Any]:
    """YAML's `<<`: the keys of one mapping or several, of which the first wins."""
    apart, inside = Source(source.path, problems=source.problems), (*where, "<<")
    value = value_of(token, stream, inside, apart)
    merged: dict[str, Any] = {}
    for mapping in reversed(value) if isinstance(value, list) else [value]:
        if not isinstance(mapping, dict):
            raise Refused("<< takes a mapping, or a list of them.", token.line)
        merged |= mapping
    skipped = len(inside) + isinstance(value, list)
    for place, line in apart.lines.items():
        source.lines.setdefault((*where, *place[skipped:]), line)
    for place, spelling in apart.spellings.items():
        source.spellings.setdefault((*where, *place[skipped:]), spelling)
    return merged
