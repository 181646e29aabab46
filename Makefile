# Every target sets up what it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
SUBPACKAGES := $(wildcard cli evals examples nodes tracing)

.PHONY: demo serve test test-uvloop test-lowest test-soak test-kills test-services test-temporal-scale bench-temporal test-llm lint bench pins

demo: .venv/.fanin
	$(BIN)/fanin demo $(ARGS)

serve: .venv/.service
	$(BIN)/python -m fanin.examples.service $(ARGS)

test: .venv/.test
	$(BIN)/pytest --numprocesses $(or $(WORKERS),0) $(ARGS)

test-uvloop: .venv/.test
	$(BIN)/pytest --uvloop $(ARGS)

# The test tools are not held to their lowest versions: only what users install is.
test-lowest: .venv/.uv
	$(PYTHON) -m venv --clear build/lowest
	$(BIN)/uv pip compile pyproject.toml --quiet --all-extras --resolution lowest-direct > build/lowest/constraints.txt
	$(BIN)/uv pip install --quiet --compile-bytecode --python build/lowest --constraint build/lowest/constraints.txt \
		--editable . --requirements pyproject.toml --all-extras --group test
	build/lowest/bin/pytest $(ARGS)

test-soak: .venv/.test
	SOAK_SECONDS=$(or $(SOAK_SECONDS),600) $(BIN)/pytest tests/examples/test_soak.py -s --timeout 0 $(ARGS)

test-kills: .venv/.test
	KILLS=$(or $(KILLS),1000) $(BIN)/pytest tests/engine/test_kills.py -s --timeout 0 $(ARGS)

test-services: .venv/.test
	$(BIN)/pytest -m services -v $(ARGS)

test-temporal-scale: .venv/.test
	FULL_SIZE=1 $(BIN)/pytest -m services tests/hosts/test_limits.py -k "long_loop or wide_map" --timeout 0 --durations 2 $(ARGS)

test-llm: .venv/.test .venv/.llm
	$(BIN)/pytest -m llm -v -s $(ARGS)

# Type checkers read folders, not the package map in pyproject.toml, so they get the package as a tree of links.
# The variable stops pyright from asking the network for a newer version of itself.
lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed/fanin
	ln -s $(abspath $(wildcard engine/*) $(SUBPACKAGES)) build/typed/fanin
	ln -s $(abspath compat) build/typed/fanin/langgraph
	ln -s $(abspath hosts) build/typed/fanin/temporal
	cp tests/typed_usage.py build/typed/usage.py
	cd build/typed && ../../$(BIN)/mypy --strict --cache-dir ../../.mypy_cache -p fanin -m usage
	PYRIGHT_PYTHON_IGNORE_WARNINGS=1 $(BIN)/pyright

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ARGS)

bench-temporal: .venv/.test
	PYTHONPATH=tests $(BIN)/python -m benchmarks.temporal $(ARGS)

pins: .venv/.uv
	$(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version 3.15 --upgrade --all-extras \
		--group test --group bench --group llm --no-header --no-annotate --output-file constraints.txt

.venv/.fanin: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	$(INSTALL) --editable '.[otlp]'
	touch $@

.venv/.uv: .venv/.fanin
	$(INSTALL) uv
	touch $@

.venv/.service: .venv/.fanin
	$(INSTALL) --editable '.[service]'
	touch $@

.venv/.test: .venv/.service
	$(INSTALL) --editable '.[llm,mcp,postgres,temporal]' --group test
	touch $@

# With uv, since pip knows nothing of the override in pyproject.toml.
.venv/.bench .venv/.llm: .venv/.%: .venv/.service .venv/.uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv --constraint constraints.txt --group $*
	touch $@
