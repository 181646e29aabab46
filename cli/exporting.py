"""`fanin export`."""

import json
import re
from typing import Any

import yaml

from fanin import Store
from fanin.evals import export_case

from .database import with_store
from .printing import print_json, print_line
from .terminal import open_console, plain, reporting_errors

_WORDS = re.compile(r"[A-Za-z_][A-Za-z0-9_ -]*")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Quoted unless it is plain words, since YAML's versions disagree on what else is text."""
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if _WORDS.fullmatch(text) else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def print_case(run_id: str, db: str, format: str, *, tool_results: bool, masked: bool) -> None:
    async def exported(store: Store) -> tuple[dict[str, Any], dict[str, Any]]:
        whole = await export_case(store, run_id, tool_results=tool_results, masked=False)
        return await export_case(store, run_id, tool_results=tool_results) if masked else whole, whole

    with reporting_errors():
        case, whole = with_store(db, exported)
    if format == "yaml":
        text = json.dumps(case, ensure_ascii=False)
        # Chinese stays readable, unless something in the case could steer a terminal.
        readable = plain(text).plain == text and (open_console().encoding or "").lower().startswith("utf")
        print(yaml.dump([case], Dumper=_Dumper, sort_keys=False, allow_unicode=readable, width=120), end="")
    elif format == "jsonl":
        print(json.dumps(case).replace("\x7f", "\\u007f"))
    else:
        print_json(case)
    if changed := [key for key in case if case[key] != whole[key]]:
        note = f"Masking changed {', '.join(changed)}, so the case may run otherwise. Edit it, or pass --unmasked."
        print_line(open_console(stderr=True), note, "yellow")
