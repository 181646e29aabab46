"""From a JSON, JSON Lines or YAML file to one plain value for each case, holding one at a time.

A file is a series of documents, and each is a case, a list of cases, or `cases:` with such a list. The tokens, and the
rules for values, are those of graph files.
"""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from ..nodes.files.parsing import Aliases, Refused, Token, json_tokens, value_of, yaml_tokens
from ..nodes.files.problems import Source
from .errors import BadCases

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
SUFFIXES = (*JSON_SUFFIXES, ".yaml", ".yml")
MAX_CASE_CHARACTERS = 16_000_000
MAX_CASE_VALUES = 250_000

_CHUNK = 65_536
_SPACE = re.compile(r"[ \t\r\n]*")
_WRAPPER = re.compile(r'\{\s*"cases"\s*:\s*(?=\[)')
_TOO_LARGE = f"A case may have {MAX_CASE_VALUES:,} values and {MAX_CASE_CHARACTERS:,} characters, counting aliases."
_ALONE = "Nothing may stand beside 'cases'."


def documents(path: Path) -> Iterator[tuple[Any, Source]]:
    """Each case's value, with the lines of its parts. Raises BadCases where the file stops making sense."""
    whole = Source(path)
    try:
        with path.open(encoding="utf-8-sig") as file:
            for tokens in _JSON(file).cases() if path.suffix.lower() in JSON_SUFFIXES else _yaml_cases(file):
                source, first = Source(path), next(tokens)
                source.lines[()] = first.line
                yield value_of(first, tokens, (), source), source
    except Refused as refusal:
        whole.report((), refusal.message, refusal.line)
    except UnicodeDecodeError:
        whole.report((), "This is not UTF-8. Save the file as UTF-8.")
    except OSError as error:
        whole.report((), f"The file cannot be read: {error.strerror}.")
    if whole.problems:
        raise BadCases(whole.problems)


class _JSON:
    """Finds where each case ends, in a window on the file."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._text = ""
        self._at = 0
        self._line = 1
        self._decode = json.JSONDecoder(parse_int=str).raw_decode

    def cases(self) -> Iterator[Iterator[Token]]:
        while self._peek():
            if wrapper := _WRAPPER.match(self._text, self._at):
                self._move(wrapper.end())
            if self._take("["):
                yield from self._items()
            else:
                yield self._case()
            if wrapper and not self._take("}"):
                raise Refused(_ALONE, self._line)

    def _items(self) -> Iterator[Iterator[Token]]:
        if self._take("]"):
            return
        yield self._case()
        while not self._take("]"):
            if not self._take(","):
                raise Refused("This is not JSON: a comma or the list's closing ] is missing.", self._line)
            yield self._case()

    def _case(self) -> Iterator[Token]:
        self._peek()
        while True:
            try:
                end = self._decode(self._text, self._at)[1]
                break
            except RecursionError:
                raise Refused("This case is nested too deep.", self._line) from None
            except json.JSONDecodeError as error:
                held, fault = len(self._text) - self._at, error.pos - self._at
                # No token spans lines, so only an error on the window's last line can come of its being cut off.
                cut_off = self._text.find("\n", error.pos) < 0
                if cut_off and held > MAX_CASE_CHARACTERS:
                    raise Refused(_TOO_LARGE, self._line) from None
                if not cut_off or not self._read(max(held, _CHUNK)):
                    self._move(self._at + fault)
                    raise Refused(f"This is not JSON: {error.msg.removesuffix(' at')}.", self._line) from None
        text, above = self._text[self._at : end], self._line - 1
        self._move(end)
        try:
            tokens = list(islice(json_tokens(text), MAX_CASE_VALUES + 1))
        except Refused as refusal:
            raise Refused(refusal.message, above + (refusal.line or 1)) from None
        if len(tokens) > MAX_CASE_VALUES or len(text) > MAX_CASE_CHARACTERS:
            raise Refused(_TOO_LARGE, above + 1)
        return (Token(token.kind, token.line + above, token.text) for token in tokens)

    def _read(self, size: int) -> bool:
        more = self._file.read(size)
        self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _move(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _peek(self) -> str:
        """The next character that is no space, with enough after it to know a wrapper by."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._move(space.end() if space else self._at)
            if len(self._text) - self._at > 256 or not self._read(_CHUNK):
                return self._text[self._at : self._at + 1]

    def _take(self, sign: str) -> bool:
        found = self._peek() == sign
        self._at += found
        return found


def _yaml_cases(file: Any) -> Iterator[Iterator[Token]]:
    tokens = yaml_tokens(file)
    aliases = Aliases(MAX_CASE_VALUES, MAX_CASE_CHARACTERS, _TOO_LARGE)
    for first in tokens:
        head = [first, next(tokens)] if first.kind == "{" else [first]
        wrapped = len(head) == 2 and head[1].text == "cases"
        if wrapped and (first := next(tokens)).kind != "[":
            raise Refused("'cases' takes a list.", first.line)
        if first.kind == "[":
            while (item := next(tokens)).kind != "end":
                yield aliases.one_value(chain([item], tokens))
        elif first.kind != "bare" or first.text:  # Not an empty document.
            yield aliases.one_value(chain(head, tokens))
        if wrapped and (last := next(tokens)).kind != "end":
            raise Refused(_ALONE, last.line)
