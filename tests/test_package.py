"""The package as a whole: which way its imports point, what it loads, and that it works once installed."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fanin
from kit.runs import output_of

ROOT = Path(__file__).parents[1]
LAYERS = ["tracing", "engine", "nodes", "compat", "hosts", "evals", "examples", "cli"]


def imports(file):
    """The absolute name of all that `file` imports, with `fanin.x` for `from fanin import x`."""
    package = ["fanin", *(part for part in file.relative_to(ROOT).parent.parts if part != "engine")]
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else []
            yield from (".".join(filter(None, [*base, node.module, alias.name])) for alias in node.names)


def ours(file):
    """For each import from fanin: its layer, and the name after `fanin`."""
    for name in imports(file):
        top, second, *_ = [*name.split("."), ""]
        if top == "fanin":
            second = {"langgraph": "compat", "temporal": "hosts"}.get(second, second)
            yield second if second in LAYERS else "engine", second


@pytest.mark.parametrize("layer", [layer for layer in LAYERS if (ROOT / layer).is_dir()])
def test_imports_point_one_way_and_the_engine_is_used_by_its_public_names(layer):
    for file in (ROOT / layer).rglob("*.py"):
        for target, name in ours(file):
            assert LAYERS.index(target) <= LAYERS.index(layer), f"{file} imports {target}"
            if target == "engine" and layer in ("nodes", "examples"):
                assert name in (*fanin.__all__, ""), f"{file} reaches into the engine for {name}"


@pytest.mark.parametrize(
    ("modules", "barred"),
    [
        (
            "scheduler races jumps history loops steps",
            "asyncio anyio time random threading fanin.stores fanin.execution",
        ),
        (
            "schema fields reducers frozen history models hints fitting",
            "fanin.plan fanin.graph fanin.steps fanin.scheduler",
        ),
        ("plan compiler checks arms dataflow", "asyncio fanin.execution fanin.scheduler"),
        ("stores/*", "fanin.scheduler fanin.execution fanin.plan"),
    ],
)
def test_each_room_of_the_engine_keeps_to_its_job(modules, barred):
    files = [file for module in modules.split() for file in (ROOT / "engine").glob(f"{module}.py")]
    assert len(files) >= len(modules.split())
    for file in files:
        for name in imports(file):
            assert not any(f"{name}.".startswith(f"{bar}.") for bar in barred.split()), f"{file} imports {name}"


def test_importing_fanin_loads_no_extra_and_no_command_line():
    loaded = set(output_of("import sys, fanin, fanin.tracing; print(*sys.modules)").split())
    assert not loaded & {
        "asyncpg",
        "typer",
        "rich",
        "pydantic",
        "opentelemetry.sdk",
        "grpc",
        "openai",
        "mcp",
        "fanin.cli",
    }


def test_the_wheel_holds_one_package_and_its_demo_runs_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__"))
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, source], check=True)
    assert {entry.name.partition("-")[0] for entry in site.iterdir()} == {"fanin", "bin"}
    in_checkout = [file for layer in LAYERS for file in (ROOT / layer).rglob("*.py")]
    assert len(list((site / "fanin").rglob("*.py"))) == len(in_checkout)
    code = (
        f"import sys; sys.path.insert(0, {str(site)!r}); import fanin.cli.main as m; print(m.__file__); m.app(['demo'])"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.startswith(str(site))
    assert "classify" in done.stdout
