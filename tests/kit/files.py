"""Graph files for tests."""

from textwrap import dedent

import pytest

from fanin.nodes import GraphFileError, load


async def nothing(state):
    return None


class Folder:
    """Writes files into `path`. Each may use the function `nothing`."""

    def __init__(self, path):
        self.path = path

    def write(self, text, name="g.yaml"):
        file = self.path / name
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else dedent(text).lstrip("\n").encode())
        return file

    def load(self, text, name="g.yaml", functions=None, **options):
        return load(self.write(text, name), functions={"nothing": nothing, **(functions or {})}, **options)

    def problems(self, text, name="g.yaml", **options):
        with pytest.raises(GraphFileError) as caught:
            self.load(text, name, **options)
        return caught.value.places

    def expect(self, text, *expected, **options):
        """The problems are exactly these, each given as its line and some of its words."""
        found = self.problems(text, **options)
        assert [problem.line for problem in found] == [line for line, _ in expected], found
        for problem, (_, words) in zip(found, expected, strict=True):
            assert words in str(problem)
