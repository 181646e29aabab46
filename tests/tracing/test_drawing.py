import re
import sys
from itertools import combinations, pairwise
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fanin.tracing.drawing import svg
from fanin.tracing.shape import Edge, GraphShape

START, END = "__start__", "__end__"


def shape(names, edges, each=(), subgraphs=None):
    return [GraphShape(name="g", nodes=[START, *names, END], edges=edges, each=list(each), subgraphs=subgraphs or {})]


def path(*nodes):
    return [Edge(source, target, "edge", None) for source, target in pairwise(nodes)]


def parse(shape):
    root = ElementTree.fromstring(svg(shape).encode())
    nodes = {group.get("data-node"): group for group in root.findall("*[@data-node]")}
    return root, nodes, root.findall("*[@data-source]")


def bounds(group):
    x, y, width, height = (float(group.findall("{*}rect")[-1].get(key)) for key in ("x", "y", "width", "height"))
    return x, y, x + width, y + height


def points(path):
    """Where each part of a path ends."""
    return [tuple(map(float, part.split()[-2:])) for part in re.findall(r"[MC]([-\d. ]+)", path.get("d"))]


def overlap(one, other):
    return one[0] < other[2] and other[0] < one[2] and one[1] < other[3] and other[1] < one[3]


def test_a_page_can_select_nodes_and_edges_by_name_and_kind():
    edges = [*path(START, "a", "b", END), Edge("b", "a", "choice", "again"), Edge("a", END, "error", None)]
    _, nodes, lines = parse([*shape("ab", edges, each=["a"], subgraphs={"b": 1}), *shape("z", path(START, "z", END))])
    assert {name: group.get("class") for name, group in nodes.items()} == {
        START: "node terminal",
        "a": "node each",
        "b": "node subgraph",
        END: "node terminal",
    }
    assert {(line.get("data-source"), line.get("data-target")): line.get("class") for line in lines} == {
        (START, "a"): "edge",
        ("a", "b"): "edge",
        ("b", END): "edge",
        ("b", "a"): "edge choice back",
        ("a", END): "edge error",
    }
    assert [text.text for line in lines for text in line.findall("{*}text")] == ["again"]


def test_branches_stand_side_by_side_without_crossing_and_their_join_is_centred():
    edges = [*path(START, "a", "y", "j", END), *path(START, "b", "x", "j")]
    box = {name: bounds(group) for name, group in parse(shape("abxyj", edges))[1].items()}
    assert box[START][1] < box["a"][1] == box["b"][1] < box["x"][1] == box["y"][1] < box["j"][1] < box[END][1]
    assert (box["a"][0], box["b"][0]) == (box["y"][0], box["x"][0])
    assert box["j"][0] == pytest.approx((box["x"][0] + box["y"][0]) / 2, abs=0.1)


NAMES = ["a", "b", "c", "a rather long name", "分类", "f"]
EDGES = st.builds(
    Edge,
    st.sampled_from([START, *NAMES]),
    st.sampled_from([*NAMES, END]),
    st.sampled_from(["edge", "choice", "error"]),
    st.sampled_from([None, None, "no", "a longer label"]),
)


@given(st.lists(EDGES, max_size=16))
def test_in_any_graph_nothing_is_hidden_and_every_arrow_touches_its_target(edges):
    root, nodes, lines = parse(shape(NAMES, edges))
    assert len(lines) == len(edges)
    boxes = {name: bounds(group) for name, group in nodes.items()}
    solids = [*boxes.values(), *(bounds(line) for line in lines if line.findall("{*}rect"))]
    assert not any(overlap(*pair) for pair in combinations(solids, 2))
    left, top, width, height = map(float, root.get("viewBox").split())
    assert all(left < x0 and top < y0 and x1 < left + width and y1 < top + height for x0, y0, x1, y1 in solids)
    for line in lines:
        stroke, head = line.findall("{*}path")
        for (x, y), end in ((points(stroke)[0], "data-source"), (points(head)[0], "data-target")):
            assert overlap((x - 1, y - 1, x + 1, y + 1), boxes[line.get(end)])
        for (x0, y0), (x1, y1) in pairwise(points(stroke)):
            swept = (min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1))
            assert not any(overlap(swept, box) for box in boxes.values())


@pytest.mark.parametrize("name", ['"><script>alert(1)</script>', "a & b's ]]>", "分类"])
def test_a_name_or_label_is_only_ever_text(name):
    root, nodes, lines = parse(shape([name], [*path(START, name), Edge(name, END, "choice", name)]))
    assert nodes[name].find("{*}text").text == lines[1].find("{*}text").text == name
    assert {element.tag.partition("}")[2] for element in root.iter()} == {"svg", "title", "g", "rect", "path", "text"}


def test_what_xml_cannot_carry_is_spelt_out():
    _, _, [line] = parse(shape([], [Edge(START, END, "choice", "a\x00\ud800")]))
    assert line.find("{*}text").text == r"a\x00\ud800"


def test_a_long_name_is_cut_short_and_kept_in_the_tooltip():
    name = "n" * 500
    root, nodes, _ = parse(shape([name], path(START, name, END)))
    assert int(root.get("width")) < 500
    assert nodes[name].find("{*}title").text == name


def ladder(count):
    """A chain in which every node can also go to the end, or back to the first."""
    names = [f"n{number}" for number in range(count)]
    jumps = [Edge(name, target, "choice", "jump") for name in names[1:] for target in (names[0], END)]
    return shape(names, [*path(START, *names, END), *jumps])


def test_a_chain_longer_than_the_stack_is_drawn():
    names = [f"n{number}" for number in range(5000)]
    _, nodes, _ = parse(shape(names, path(START, *names, END)))
    assert all(bounds(upper)[3] < bounds(lower)[1] for upper, lower in pairwise(nodes.values()))


def test_a_far_jump_goes_round_the_boxes_and_stays_in_the_picture():
    root, nodes, lines = parse(ladder(40))
    [jump] = [line for line in lines if (line.get("data-source"), line.get("data-target")) == ("n1", END)]
    furthest = max(x for x, _ in points(jump.find("{*}path")))
    left, _, width, _ = map(float, root.get("viewBox").split())
    assert max(bounds(group)[2] for group in nodes.values()) < furthest < left + width


def test_work_grows_linearly_even_when_every_edge_is_long():
    def calls(count):
        events, before = [], sys.getprofile()
        sys.setprofile(lambda *_: events.append(None))
        try:
            svg(ladder(count))
        finally:
            sys.setprofile(before)
        return len(events)

    assert calls(400) < 12 * calls(40)
