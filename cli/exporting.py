"""`fanin export`."""

import json
import re
from enum import StrEnum
from typing import Annotated, Any

import typer
lazy import yaml

from fanin import Store
lazy from fanin.evals import export_case

from .database import DEFAULT_DB, with_store
from .options import Db, Json, RunId
from .printing import print_json, print_line
from .terminal import open_console, plain


class Format(StrEnum):
    YAML = "yaml"
    JSON = "json"
    JSONL = "jsonl"


def export(
    run: RunId,
    db: Db = DEFAULT_DB,
    format: Annotated[
        Format, typer.Option(help="In yaml or jsonl, a case can be added to a file with >>.")
    ] = Format.YAML,
    tool_results: Annotated[
        bool, typer.Option("--tool-results", help="Script what the run's tools and models gave.")
    ] = False,
    unmasked: Annotated[bool, typer.Option("--unmasked", help="Keep secrets and personal data as they are.")] = False,
    as_json: Json = False,
) -> None:
    """Print a stored run as a case for `fanin eval`. It expects just what happened: correct what was wrong."""

    async def exported(store: Store) -> tuple[dict[str, Any], dict[str, Any]]:
        whole = await export_case(store, run, tool_results=tool_results, masked=False)
        return whole if unmasked else await export_case(store, run, tool_results=tool_results), whole

    case, whole = with_store(db, exported)
    if as_json or format is Format.JSON:
        print_json(case)
    else:
        print(json.dumps(case) if format is Format.JSONL else _yaml(case))
    if changed := [key for key in case if case[key] != whole[key]]:
        note = f"Masking changed {', '.join(changed)}, so the case may run otherwise. Edit it, or pass --unmasked."
        print_line(open_console(stderr=True), note, "yellow")


def _yaml(case: dict[str, Any]) -> str:
    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    def represent(dumper: Dumper, text: str) -> yaml.ScalarNode:
        """Quoted unless it is plain words, since YAML's versions disagree on what else is text."""
        style = None if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_ -]*", text) else '"'
        return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)

    Dumper.add_representer(str, represent)
    text = json.dumps(case, ensure_ascii=False)
    # Chinese stays readable, unless something in the case could steer a terminal.
    readable = plain(text).plain == text and (open_console().encoding or "").lower().startswith("utf")
    return yaml.dump([case], Dumper=Dumper, sort_keys=False, allow_unicode=readable, width=120).removesuffix("\n")
