"""Turns measurements into plain results, and plain results into tables."""

import os
import platform
import sqlite3
from collections.abc import Collection
from dataclasses import asdict
from datetime import date
from importlib import metadata
from statistics import median
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from benchmarks.harness import Entry
from benchmarks.libraries import LIBRARIES, PEERS
from benchmarks.rows import Row

Results = dict[str, Any]
STYLES = {"met": "green", "missed": "bold red", "failed": "bold red", "n/a": "dim"}


def conditions(libraries: Collection[str], rounds: int, latency_ms: float) -> Results:
    def version(name: str) -> str:
        try:
            return metadata.version(LIBRARIES[name].distribution) if name != "floor" else ""
        except metadata.PackageNotFoundError:
            return "(not installed)"

    return {
        "date": date.today().isoformat(),
        "machine": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
        "python": platform.python_version(),
        "sqlite": sqlite3.sqlite_version,
        "rounds": rounds,
        "latency_ms": latency_ms,
        "libraries": {name: version(name) for name in libraries},
    }


def judge(row: Row, libraries: Collection[str], entries: list[Entry]) -> Results:
    """A library's figure is that of its best variant."""
    best: dict[str, float] = {}
    better = max if row.rate else min
    for entry in entries:
        if entry.value is not None:
            best[entry.library] = better(entry.value, best.get(entry.library, entry.value))
    ours = best.get("fanin")
    peer = better((name for name in best if name in PEERS), key=best.__getitem__, default=None)

    def over_ours(name: str | None) -> float | None:
        """How many times better fanin is."""
        if not ours or name not in best:
            return None
        return ours / best[name] if row.rate else best[name] / ours

    met = None
    if row.target and ours is not None:
        bound = row.target.bound
        if row.target.against == "value":
            met = ours <= bound
        elif row.target.against == "floor" and "floor" in best:
            met = ours <= bound * best["floor"]
        elif row.target.against == "langgraph" and "langgraph" in best:
            met = best["langgraph"] >= bound * ours
        elif row.target.against == "peer" and peer:
            met = ours >= bound * best[peer] if row.rate else best[peer] >= bound * ours
            if met and not all(name in libraries for name in row.peers):
                met = None  # A peer that was left out may be the fastest.
    return {
        "name": row.name,
        "unit": row.unit,
        "meter": row.meter,
        "libraries": list(libraries),
        "best": best,
        "best_peer": peer,
        "vs_best_peer": over_ours(peer),
        "vs_langgraph": over_ours("langgraph"),
        "target": row.target and asdict(row.target),
        "met": met,
        "entries": [asdict(entry) for entry in entries],
    }


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".") if value >= 0.1 else f"{value:.3f}"


def times(ratio: float | None) -> str:
    return "" if not ratio else f"{ratio:.1f}×" if ratio >= 1 else f"{ratio:.2g}×"


def _cell(row: Results, library: str) -> str:
    if library not in row["libraries"]:
        return ""
    if library in row["best"]:
        return figure(row["best"][library])
    return "failed" if any(entry["library"] == library for entry in row["entries"]) else "n/a"


def _target(row: Results) -> str:
    forms = {"peer": "≥ {:g}× peer", "langgraph": "≥ {:g}× LangGraph", "floor": "≤ {:g}× floor", "value": "≤ {:g}"}
    return forms[row["target"]["against"]].format(row["target"]["bound"]) if row["target"] else ""


def _grid(results: Results) -> list[list[str]]:
    """The header and the rows, without the columns that nothing fills."""
    libraries = results["libraries"]
    titles = [LIBRARIES[name].title for name in libraries]
    body = [
        [
            row["name"],
            row["unit"],
            *(_cell(row, name) for name in libraries),
            *(times(row[ratio]) for ratio in ("vs_best_peer", "vs_langgraph")),
            _target(row),
            {True: "met", False: "missed", None: ""}[row["met"]],
        ]
        for row in results["rows"]
    ]
    header = ["Workload", "Unit", *titles, "vs best peer", "vs LangGraph", "Target", "Result"]
    columns = [column for column in zip(header, *body, strict=True) if any(column[1:])]
    return [list(line) for line in zip(*columns, strict=True)]


def _notes(results: Results) -> list[str]:
    """Every failure, variant and detail, since a cell has room only for the best."""
    notes = []
    for row in results["rows"]:
        variants = []
        for entry in row["entries"]:
            who = LIBRARIES[entry["library"]].title + (f" ({entry['variant']})" if entry["variant"] else "")
            if entry["error"]:
                notes.append(f"{row['name']}: {who} failed: {entry['error']}")
            elif entry["variant"]:
                variants.append(f"{who} {figure(entry['value'])}")
            elif entry["details"]:
                details = (f"{name} {figure(median(values))} ms" for name, values in entry["details"].items())
                notes.append(f"{row['name']}, {who}: {', '.join(details)}")
        if variants:
            notes.append(f"{row['name']}, {row['unit']}: {'; '.join(variants)}")
    return notes


def caption(results: Results) -> str:
    versions = [f"{LIBRARIES[name].title} {version}" for name, version in results["libraries"].items() if version]
    latency = f", {results['latency_ms']:g} ms of latency a node" if results["latency_ms"] else ""
    rounds = f"Medians of up to {results['rounds']} rounds" if results["rounds"] > 1 else "One round"
    software = ", ".join([f"Python {results['python']}", f"SQLite {results['sqlite']}", *versions])
    return f"{rounds}{latency}. {results['machine']}, {results['date']}. {software}."


def show(results: Results, console: Console) -> None:
    header, *body = _grid(results)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=0, show_edge=False)
    for title in header:
        stacked = title.replace("-", "-\n").replace(" ", "\n", 1)
        table.add_column(stacked, justify="left" if title == "Workload" else "right", no_wrap=True)
    for line in body:
        table.add_row(*(Text(cell, style=STYLES.get(cell, "")) for cell in line))
    # In a narrow terminal, a wrapped line is better than a figure cut short.
    table.width = console.measure(table, options=console.options.update_width(1000)).maximum
    console.print(table, crop=False)
    console.print("", *_notes(results), caption(results), sep="\n", markup=False, highlight=False, soft_wrap=True)


def markdown(results: Results) -> str:
    header, *body = _grid(results)
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *body]
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    notes = "\n".join(f"- {note}" for note in _notes(results))
    return "\n\n".join(filter(None, [table, notes, caption(results)]))
