"""Reads as many random stored values as its argument says, under caps. Prints how many were read, and refused."""

import collections
import dataclasses
import enum
import random
import resource
import sys

import pydantic
from msgspec.msgpack import Ext, encode

from fanin import StoreError
from fanin.frozen import freeze, thaw
from fanin.reading import explaining
from fanin.stores.codec import Codec
from fanin.tracing.records import jsonable

CLASSES = [
    pydantic.create_model("Model", x=int),
    dataclasses.make_dataclass("Data", ["x"]),
    collections.namedtuple("Named", ["x"]),
    enum.Enum("Choice", ["x"]),
]
ENDLESS = Ext(24, encode([0, 2**62, 1]))
LEAVES = [None, True, 0, 1, -1, 2**40, 1e308, "", "x", "1e999999999", "2027-01-02", "UTC", b"", b"x" * 16, ENDLESS]


def value(rng, depth):
    def parts():
        return [value(rng, depth - 1) for _ in range(rng.randrange(4))]

    choice = rng.randrange(6) if depth else 0
    if choice < 2:
        return rng.choice(LEAVES)
    if choice < 4:
        return parts() if choice == 2 else {"x": value(rng, depth - 1)}
    if choice == 4:
        return Ext(3, encode(["", rng.choice(CLASSES).__name__, [{"x": value(rng, depth - 1)}, *parts()]]))
    return Ext(rng.randrange(28), encode(rng.choice([parts(), value(rng, depth - 1)])))


rounds = int(sys.argv[1])
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (20 + rounds // 1000,) * 2)
rng, codecs, refused = random.Random(0), [Codec(CLASSES), Codec(None)], 0
for _ in range(rounds):
    try:
        with explaining("It"):
            frozen = freeze(rng.choice(codecs).decode(encode(value(rng, 3))), "x", {})
    except StoreError:
        refused += 1
    else:
        jsonable(thaw(frozen))
print(rounds - refused, refused)
