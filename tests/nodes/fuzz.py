"""Damaged graph files and random conditions, under caps on time and memory: `python fuzz.py SEED ROUNDS`.

It prints each input that raised anything but fanin's own errors. One that is too slow ends the process by a signal.
"""

import copy
import json
import random
import resource
import signal
import sys
import tempfile
import traceback
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import yaml

from fanin import BadInput
from fanin.nodes import ConditionError, GraphFileError, MCPServer, condition, load

EVERY_KEY = (Path(__file__).parent / "files/every_key.yaml").read_text()
GRAPH = yaml.safe_load(EVERY_KEY)
STATE = {
    "text": "a",
    "b": 10**400,
    "c": Decimal("sNaN"),
    "d": 1e308,
    "items": [{"id": 1}, None],
    "level": {1: {2.5}, "id": (Decimal(1), b"")},
    "found": {"a", 1},
}
LITERALS = ["0", "-1", "1e999", "9" * 400, "1j", "...", "''", "'low'", "'\\ud800'", "b''", "null", "true"]
FORMS = [
    *(f"(%s {sign} %s)" for sign in ("==", "!=", "<", "in", "not in", "is", "and", "or", "+", "*", "/", "//", "**")),
    *(f"{name}(%s)" for name in ("exists", "field", "len", "abs", "sum", "min", "any", "lower", "text", "not ", "-")),
    *("%s[%s]", "%s.id", "[%s, %s]", "[*%s]", "{'k': %s}", "{**%s}", "(%s < %s < %s)", "(%s if %s else %s)"),
    'f"""{%s}"""',
]
TYPES = ["null", "any", "list[null]", "dict[list, any]", "list[int] | list[str]", "null | null", "dict[str]"]
NAMES = ["END", "__start__", "__end__", "a#1", "a/b", "a[0]", "\0", "\ud800", " ", "__class__", "x" * 600, "g.json"]
SCALARS = [None, True, 0, -1, 0.5, 1e99, 10**99, "", [], {}, [1, "a", 0.5, None, True], [10**30], {"value": "1"}]
SIGNS = [*"[]{}:,&*!|>'\"%#\n\t\0\\?-", "\\U00110000", "&a ", "*a", "<<: ", "!%ed%a0%80 ", "\n---\n", "\x85", "é"]


def expression(dice, depth=3):
    if not depth or dice.random() < 0.2:
        return dice.choice(LITERALS if dice.random() < 0.3 else list(STATE))
    form = dice.choice(FORMS)
    return form % tuple(expression(dice, depth - 1) for _ in range(form.count("%s")))


def scratched(dice, text):
    start = dice.randrange(len(text))
    return text[:start] + dice.choice(SIGNS) + text[start + dice.choice([0, 1, 9]) :]


def slots(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


def damaged(dice):
    """The name and text of a file that has every key, with a few parts replaced, moved or renamed."""
    if dice.random() < 0.15:
        return "g.yaml", scratched(dice, scratched(dice, EVERY_KEY))
    graph = copy.deepcopy(GRAPH)
    for _ in range(dice.randint(1, 4)):
        (holder, key), (other, place) = dice.choices(list(slots(graph)), k=2)
        name = dice.choice([dice.choice(NAMES), str(place), *dice.choices(list(graph.get("nodes") or "a"))])
        moved = copy.deepcopy(other[place])
        match dice.randrange(5):
            case 0 if isinstance(holder[key], dict):
                holder[key][str(place)] = moved
            case 1 if isinstance(holder, dict):
                holder[name] = holder.pop(key)
            case 2:
                del holder[key]
            case _:
                odd = copy.deepcopy(dice.choice(SCALARS))
                holder[key] = dice.choice([moved, name, odd, [holder[key], odd], expression(dice), dice.choice(TYPES)])
        if not isinstance(graph.get("nodes"), dict):
            break
    return "g.json", json.dumps(graph)


def evaluate(text):
    with suppress(BadInput, ConditionError):
        assert type(condition(text)(STATE)) is bool


def open_file(path, text):
    path.write_bytes(text.encode(errors="surrogatepass"))
    try:
        graph = load(path, functions={"f": lambda first=None, second=None: None}, servers={"s": MCPServer(["unused"])})
    except GraphFileError as error:
        assert error.places
        str(error).encode()
    else:
        graph.compile()


def attempt(work, *given):
    signal.setitimer(signal.ITIMER_PROF, 10)
    try:
        work(*given)
    except Exception:
        print(ascii(given[-1]), traceback.format_exc(-3).encode(errors="replace").decode(), sep="\n")


def main(seed, rounds):
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    dice = random.Random(seed)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "inner.yaml").write_text("start: a\nnodes: {a: {type: human}}\nend: [a]")
        for _ in range(rounds):
            name, text = damaged(dice)
            attempt(open_file, Path(folder, name), text)
            for _ in range(5):
                attempt(evaluate, expression(dice))
                attempt(evaluate, scratched(dice, expression(dice)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
