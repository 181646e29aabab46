"""Runs one program on LangGraph and on `fanin.langgraph`.

A program is a function of the module under test. What it returns must be equal on both.
"""

import asyncio
import inspect
import os
from types import SimpleNamespace

import pytest

import fanin.langgraph

# Before LangChain is imported, since it remembers what it first read.
for prefix in ("LANGSMITH", "LANGCHAIN"):
    os.environ[f"{prefix}_TRACING"] = os.environ[f"{prefix}_TRACING_V2"] = "false"


@pytest.fixture(scope="session")
def real():
    """LangGraph's own objects, under the names that the layer offers."""
    from langgraph import config, errors, graph, runtime, types
    from langgraph.checkpoint import memory, sqlite
    from langgraph.checkpoint.sqlite import aio

    modules = (graph, types, errors, config, runtime, memory, sqlite, aio)
    found = {name: getattr(m, name) for m in modules for name in fanin.langgraph.__all__ if hasattr(m, name)}
    return SimpleNamespace(**found)


@pytest.fixture
def both(real):
    """Gives a program's result on LangGraph and then on the layer."""

    def run(program):
        if inspect.iscoroutinefunction(program):
            return asyncio.run(program(real)), asyncio.run(program(fanin.langgraph))
        return program(real), program(fanin.langgraph)

    return run


@pytest.fixture
def agree(both):
    """Checks that a program gives the same result on both, and gives that result."""

    def check(program):
        theirs, ours = both(program)
        assert theirs, "the program reports nothing to compare"
        assert ours == theirs
        return ours

    return check
