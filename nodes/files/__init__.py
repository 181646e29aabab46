"""Graph files.

`parsing` turns a file into plain values, `format` says which are allowed, `wiring`, `kinds` and `options` turn them
into calls on a `StateGraph`, and `loading` leads the way. Each stage goes on with what it can use, so that one pass
finds every problem.
"""

from .scope import functions_of as functions_of
