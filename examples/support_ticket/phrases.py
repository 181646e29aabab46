"""Phrase matching for English and Chinese, and the reader of the data files that hold the phrases.

A phrase list is written `one|another`. In a phrase, `*` stands for the rest of a word, and ` ... ` for a few
words within one clause. English matches whole words; Chinese has no spaces, so it matches anywhere.
"""

import re
import unicodedata
from importlib.resources import files

import msgspec

HAN = re.compile(r"[\u4e00-\u9fff]")
_OTHER_WORD = re.compile(r"[^\W\d_\u4e00-\u9fff]+")
_NEGATIONS = [
    (re.compile(r"\b(?:cannot|can'?t|unable to|not able to)\b"), "can not"),
    (re.compile(r"\bwon'?t\b"), "will not"),
    (re.compile(r"\b(do|does|did|is|are|was|were|has|have|had|could|would|should)n'?t\b"), r"\1 not"),
]


def normalise(text: str) -> str:
    """Fold case, full-width forms, spacing and contractions, so that each phrase needs one spelling."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().replace("’", "'").split())
    for pattern, spelling in _NEGATIONS:
        text = pattern.sub(spelling, text)
    return text


def count_words(text: str) -> float:
    """Count words in any script, taking a Chinese word to be two characters long."""
    return len(_OTHER_WORD.findall(text)) + len(HAN.findall(text)) / 2


class Phrases:
    """A phrase list, to match against normalised text."""

    def __init__(self, source: str) -> None:
        # Longest first, since the first alternative that matches wins.
        phrases = sorted(filter(None, map(str.strip, source.split("|"))), key=len, reverse=True)
        self._pattern = re.compile("|".join(map(_to_pattern, phrases)))

    def found_in(self, text: str) -> bool:
        """Whether the text holds any of the phrases."""
        return self._pattern.search(text) is not None

    def positions_in(self, text: str) -> set[int]:
        """The index of each character that a phrase covers."""
        return {index for match in self._pattern.finditer(text) for index in range(*match.span())}


def _to_pattern(phrase: str) -> str:
    parts = []
    for part in phrase.split(" ... "):
        before = "(?<![a-z])" if part[0].isascii() and part[0].isalpha() else ""
        after = "(?![a-z])" if part[-1].isascii() and part[-1].isalpha() else ""
        parts.append(before + re.escape(part).replace(r"\*", "[a-z]*") + after)
    return "[^,.;!?。]{0,30}?".join(parts)


def load[T](name: str, shape: type[T]) -> T:
    """Read a bundled TOML file into `shape`, compiling its `Phrases` fields."""
    content = (files(__package__) / "data" / name).read_bytes()
    return msgspec.toml.decode(content, type=shape, dec_hook=lambda kind, source: kind(source))
