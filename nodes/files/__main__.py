"""`python -m fanin.nodes.files` prints the JSON Schema of graph files."""

import json

from .format import json_schema

if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=2))
