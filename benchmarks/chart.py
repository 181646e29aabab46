"""The timed rows as one picture: each library's time as a multiple of fanin's."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from benchmarks.libraries import LIBRARIES, PEERS
from benchmarks.report import Results, figure, times

# Shapes as well as colours, so that the chart reads without colour.
MARKS = [("o", "#D55E00"), ("s", "#0072B2"), ("^", "#009E73"), ("D", "#CC79A7"), ("v", "#E69F00"), ("P", "#56B4E9")]


def draw(results: Results, path: Path) -> bool:
    """Write the chart, unless fanin has no time to compare with."""
    rows = [row for row in results["rows"] if (row["meter"], row["unit"]) == ("time", "ms") and "fanin" in row["best"]]
    if not rows:
        return False
    chart = Figure(figsize=(9, 1.7 + 0.26 * len(rows)), layout="constrained")
    axes = chart.subplots()
    axes.axvline(1, color="#111111", linewidth=2, label="fanin")
    marks = dict(zip(PEERS, MARKS, strict=False)) | {"floor": ("x", "#777777")}
    for place, (name, (marker, colour)) in enumerate(marks.items()):
        # Each library keeps to its own height within a row, so that equal times do not hide one another.
        lift = 0 if name == "floor" else 0.13 * (place - (len(PEERS) - 1) / 2)
        points = [(r["best"][name] / r["best"]["fanin"], y + lift) for y, r in enumerate(rows) if name in r["best"]]
        if points:
            xs, ys = zip(*points, strict=True)
            label = "bare asyncio" if name == "floor" else LIBRARIES[name].title
            axes.scatter(xs, ys, marker=marker, color=colour, s=42, label=label, zorder=3)

    axes.set_xscale("log")
    low, high = axes.get_xlim()
    axes.set_xlim(min(low, 0.45), max(high, 2.2))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 300 else (1, 3)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda ratio, _: f"{ratio:g}×"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel("Time taken, as a multiple of fanin's (log scale; right is slower)", fontsize=11)
    axes.set_yticks(range(len(rows)), [row["name"] for row in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.tick_params(length=0, labelsize=11)
    axes.grid(axis="x", color="#dddddd")
    axes.spines[:].set_visible(False)
    for y in range(0, len(rows), 2):
        axes.axhspan(y - 0.5, y + 0.5, color="#f3f4f6", zorder=0)

    columns = {"fanin\nms": [figure(row["best"]["fanin"]) for row in rows]}
    if any(row["vs_best_peer"] for row in rows):
        columns["vs best\npeer"] = [times(row["vs_best_peer"]) for row in rows]
    for column, (title, cells) in enumerate(columns.items(), 1):
        where = {"xycoords": axes.get_yaxis_transform(), "xytext": (52 * column, 0), "textcoords": "offset points"}
        axes.annotate(title, (1, -0.5), ha="right", va="bottom", fontsize=10, color="#555555", **where)
        for y, cell in enumerate(cells):
            axes.annotate(cell, (1, y), ha="right", va="center", fontsize=11, annotation_clip=False, **where)
    chart.legend(loc="outside upper center", ncols=6, frameon=False, fontsize=11, handletextpad=0.4, columnspacing=1)
    path.parent.mkdir(parents=True, exist_ok=True)
    chart.savefig(path, dpi=160)
    return True
