import json

import pytest

from fanin.nodes import GraphFileError, load

SMALL = {"start": "a", "nodes": {"a": {"type": "function", "function": "nothing"}}, "end": ["a"]}


def test_words_and_numbers_that_name_nodes_stay_text(folder):
    graph = folder.load("""
        version: 1.10
        start: on
        nodes:
          on: {type: decision, condition: "true", true_next: no, false_next: 404}
          no: {type: function, function: nothing, next: 404}
          404: {type: function, function: nothing, next: True}
          True: {type: function, function: nothing, next: 2024-01-01}
          2024-01-01: {type: function, function: nothing}
        end: [2024-01-01]
    """)
    run = graph.compile().run_sync({})
    assert (run.path, run.version) == (["on", "no", "404", "True", "2024-01-01"], "1.10")


def test_a_duplicate_key_is_an_error_in_yaml(folder):
    text = """
        start: a
        nodes:
          a: {type: function, function: nothing}
          "a": {type: function, function: other}
        end: [a]
    """
    folder.expect(text, (4, "nodes.a: This key is already on line 3"))


def test_json_has_duplicates_and_lines_too(folder):
    text = json.dumps(SMALL | {"description": 'a "{[\n', "end": ["a", "b"]}, indent="\t")
    text = text.replace('"start"', '"start": "a",\n"st\\u0061rt"')
    folder.expect(text, (3, "already on line 2"), (12, "end[1]: There is no node 'b'"), name="g.json")


def test_anchors_and_merged_keys_are_read(folder):
    graph = folder.load("""
        start: a
        nodes:
          a: &plain {type: function, function: nothing}
          b: *plain
          c: {next: END, <<: [*plain, {next: nowhere}]}
    """)
    assert graph.compile().run_sync({}).path == ["a", "b", "c"]


@pytest.mark.parametrize("name", ["g.json", "g.yaml"])
def test_a_byte_order_mark_and_windows_line_ends_are_read(folder, name):
    text = json.dumps(SMALL, indent=1).replace("\n", "\r\n").encode("utf-8-sig")
    assert folder.load(text, name).compile().run_sync({}).path == ["a"]


def bomb(first, form):
    return f"a0: &a0 {first}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {form % ', '.join([f'*a{n}'] * 9)}\n" for n in range(30)
    )


REFUSED = {
    "aliases": ("g.yaml", bomb("x", "[%s]"), "too large"),
    "merges": ("g.yaml", bomb("{x: 1}", "{<<: [%s]}"), "too large"),
    "long aliases": ("g.yaml", f"a: &a {'x' * 500_000}\nb: *a", "too large"),
    "values": ("g.json", json.dumps([0] * 99_999), "over 100,000 values"),
    "half a character": ("g.json", '{\n"\\ud800": 1}', "g.json:2: This text has"),
    "half in a tag": ("g.yaml", "a: !%ed%a0%80 x", "not YAML"),
    "itself": ("g.yaml", "a: &a [*a]", "no anchor"),
    "bytes": ("g.yaml", "#" * 1_000_001, "larger than"),
    "deep yaml": ("g.yaml", "[" * 400_000, "nest"),
    "past the limit": ("g.yaml", "[" * 42 + "]" * 42, "nested 40 deep"),
    "deep json": ("g.json", "[" * 400_000, "nested"),
    "digits": ("g.json", f"[{'9' * 9000}]", "not a number"),
    "nan": ("g.json", '{"timeout": NaN}', "not a number"),
    "tag": ("g.yaml", "a: !!python/name:os.getcwd ''", "not allowed"),
    "documents": ("g.yaml", "a: 1\n---\nb: 2", "g.yaml:3: A second document"),
    "empty": ("g.yaml", "# Only a note.", "empty"),
    "list": ("g.yaml", "- a", "must be a mapping"),
    "template": ("g.yaml", "a: {{b}}", "A key must be text"),
    "tab": ("g.yaml", "a:\n\tb: 1", "g.yaml:2: This is not YAML"),
    "control": ("g.yaml", "a: \0", "not YAML"),
    "comma": ("g.json", '{"a": 1\n "b": 2}', "g.json:2: This is not JSON"),
    "encoding": ("g.yaml", "a: 1\nb: é".encode("cp1252"), "g.yaml:2: This is not UTF-8"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_file_that_cannot_be_read_gets_one_problem(folder, case):
    name, text, words = REFUSED[case]
    [problem] = folder.problems(text, name)
    assert words in str(problem)


@pytest.mark.parametrize("name", ["absent.yaml", ".", "nul\0.yaml"])
def test_what_is_no_file_is_a_problem_too(tmp_path, name):
    with pytest.raises(GraphFileError, match="cannot be read"):
        load(tmp_path / name)
