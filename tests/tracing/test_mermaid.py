import re
from itertools import pairwise

import pytest

from fanin.tracing.mermaid import mermaid
from fanin.tracing.shape import Edge, GraphShape


def chain(*names, each=(), subgraphs=None, extra=()):
    nodes = ["__start__", *names, "__end__"]
    edges = [Edge(source, target, "edge", None) for source, target in pairwise(nodes)]
    return GraphShape(name="g", nodes=nodes, edges=[*edges, *extra], each=list(each), subgraphs=subgraphs or {})


def test_each_kind_of_edge_and_node_has_its_own_mark():
    extra = [Edge("b", "read_faq", "choice", "again"), Edge("b", "b", "choice", None), Edge("b", "b", "error", None)]
    assert [line.strip() for line in mermaid([chain("read_faq", "b", each=["b"], extra=extra)]).splitlines()] == [
        "flowchart TD",
        'n0(["start"])',
        'n1["read_faq"]',
        'n2["b (each)"]',
        'n3(["end"])',
        "n0 --> n1",
        "n1 --> n2",
        "n2 --> n3",
        'n2 -.->|"again"| n1',
        "n2 -.-> n2",
        'n2 --x|"error"| n2',
    ]


def test_a_subgraph_is_nested_at_each_use_under_ids_of_its_own():
    text = mermaid([chain("a", "b", subgraphs={"a": 1, "b": 1}), chain("inner")])
    blocks = re.findall(r'subgraph (\w+) \["(\w)"\]\n(.*?)\n    end\n', text, re.DOTALL)
    assert [block[:2] for block in blocks] == [("n1", "a"), ("n2", "b")]
    for outer, _, inside in blocks:
        assert f'{outer}_1["inner"]' in inside
        assert f"{outer}_0 --> {outer}_1" in inside
    assert "n1 --> n2" in text


@pytest.mark.parametrize("names", ["a", "ab", "abc"])
def test_deep_reuse_is_cut_off_evenly_within_what_mermaid_accepts(names):
    shape = [chain(*names, subgraphs=dict.fromkeys(names, depth + 1)) for depth in range(2000)] + [chain("leaf")]
    text = mermaid(shape)
    assert text.count("-->") <= 500
    assert len(text) <= 50_000
    assert '[["a"]]' in text
    assert f"subgraph n{len(names)}_{len(names)} " in text


@pytest.mark.parametrize(
    "name",
    ['say "hi"', "end", "a[0]{x}(y)|z", "<script>", "`x`", "分类", "_a_ **b**", "%%{init}%%", "$$x$$", "a\nb&lt;"],
)
def test_a_name_or_label_is_carried_whole_and_holds_no_syntax(name):
    text = mermaid([chain(name, extra=[Edge(name, name, "choice", name)])])
    for pattern in (r'n1\["(.*)"\]', r'n1 -\.->\|"(.*)"\| n1'):
        [quoted] = re.findall(pattern, text)
        assert re.fullmatch(r"([^\W_]| |#\d+;)+", quoted)
        assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), quoted) == name


def test_a_name_is_not_taken_for_a_direction():
    assert "direction LR" not in mermaid([chain("direction LR")])
