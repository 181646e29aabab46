"""Map-reduce: count the words of many documents, a few at a time, and merge the counts.

    python -m fanin.examples.map_reduce

The documents are the docstrings of some standard modules. Counting stands in for a model's call on each one.
"""

import importlib
import operator
import re
from collections import Counter
from typing import Annotated, TypedDict

from fanin import END, START, Limit, StateGraph, merge

MODULES = ["argparse", "csv", "difflib", "gzip", "heapq", "json", "pickle", "random", "statistics", "timeit"]


def add_counts(old: dict[str, int], new: dict[str, int]) -> dict[str, int]:
    """A reducer is any pure function of the value so far and a write."""
    return dict(Counter(old) + Counter(new))


class Survey(TypedDict, total=False):
    documents: dict[str, str]
    lengths: Annotated[dict[str, int], merge]
    total: Annotated[int, operator.add]
    counts: Annotated[dict[str, int], add_counts]
    commonest: list[str]


def count(survey: Survey, title: str) -> Survey:
    """Runs once for each document. It is sync, so it gets a thread."""
    words = re.findall(r"[a-z]+", survey["documents"][title].lower())
    return {"lengths": {title: len(words)}, "total": len(words), "counts": dict(Counter(words))}


def rank(survey: Survey) -> Survey:
    """Runs once, and sees the merged writes of every document."""
    long_words = Counter({word: times for word, times in survey["counts"].items() if len(word) > 5})
    return {"commonest": [word for word, _ in long_words.most_common(3)]}


def build_graph() -> StateGraph[Survey]:
    """Declare the workflow. Its runs take `documents`, a dict of title to text."""
    graph = StateGraph(Survey, name="map_reduce")
    graph.add_node("count", count, each=lambda survey: list(survey["documents"]), limit=Limit(concurrency=4))
    graph.add_node("rank", rank)
    return graph.add_edge(START, "count").add_edge("count", "rank").add_edge("rank", END)


def main() -> None:
    documents = {name: importlib.import_module(name).__doc__ or "" for name in MODULES}
    survey = build_graph().compile().run_sync({"documents": documents}).state
    print(f"{survey['total']} words in {len(survey['lengths'])} documents")
    for word in survey["commonest"]:
        print(f"{survey['counts'][word]:4} {word}")


if __name__ == "__main__":
    main()
