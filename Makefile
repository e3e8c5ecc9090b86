# Each target sets up what it needs, in .venv and .tools. Chromium, ip and wrk are the system's.

PI_LATEST := 1.11.0
PI_OLDEST := 0.85.1
JOBS ?= 3

BIN := .venv/bin
PI := .tools/pi-$(PI_LATEST)/node_modules/.bin
PIS := $(PI)/pi .tools/pi-$(PI_OLDEST)/node_modules/.bin/pi
TSC := .tools/typescript-7.1.2/node_modules/.bin/tsc
PRETTIER := .tools/prettier-3.10.3/node_modules/.bin/prettier
# What the MCP server is tested against.
CLAUDE := .tools/claude-2.1.358/package.json
CODEX := .tools/codex-0.177.4/package.json
MCP := .tools/mcp-client-2.6.0/package.json .tools/mcp-conformance-0.1.16/package.json
INSTALL := $(BIN)/uv pip install --quiet --python .venv --compile-bytecode -c constraints.txt
# `env` finds npm on the PATH below, which older makes do not use for their own look-up.
NPM := env npm install --loglevel=error --no-audit --no-fund --ignore-scripts --save-exact

export PATH := $(CURDIR)/.tools/node/bin:$(PATH):$(CURDIR)/.tools/tmux/bin
# Every test starts Python afresh, which is slow without cached bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-live soak fuzz lint docs bench constraints node tmux postgres chromium ip wrk

demo: .venv/.base
	@$(BIN)/pillion demo $(ARGS)

test: .venv/.dev $(PIS) $(CLAUDE) $(CODEX) $(MCP) | node tmux postgres chromium ip
	$(BIN)/pytest -q -n $(JOBS) --dist worksteal $(ARGS)

test-live: .venv/.dev $(PIS) | node
	$(BIN)/pytest -m live $(ARGS)

soak: .venv/.dev $(PIS) | node postgres
	$(BIN)/pytest -m soak -n 9 -rP tests/soak $(ARGS)

fuzz: .venv/.fuzz
	$(BIN)/python -m fuzz $(ARGS)

lint: .venv/.dev $(PI)/pi $(TSC) $(PRETTIER) | node
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy examples/review_guard/review_guard.py
	$(BIN)/lint-imports
	$(TSC) --project scripts/tsconfig.json
	$(PRETTIER) --log-level warn --print-width 100 --check src/pillion/hosts/pi/shim/*js

docs: .venv/.dev
	$(BIN)/python scripts/api_page.py
	$(BIN)/python scripts/speed_chart.py

bench: .venv/.bench $(PI)/pi | node tmux postgres wrk
	$(BIN)/python -m bench $(ARGS)

# Run this after changing the dependencies. ARGS=--upgrade moves the pins forward.
constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras \
		--no-header --no-annotate --output-file constraints.txt pyproject.toml $(ARGS)

$(BIN)/uv:
	@scripts/provide python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt uv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) -e .
	@$(BIN)/python -m compileall -q src
	@touch $@

.venv/.dev .venv/.bench .venv/.fuzz: .venv/.%: .venv/.base
	$(INSTALL) -e '.[$*]'
	@touch $@

.tools/pi-%/node_modules/.bin/pi: | node
	$(NPM) --prefix .tools/pi-$* @earendil-works/pi-coding-agent@$*

.tools/typescript-%/node_modules/.bin/tsc: | node
	$(NPM) --prefix .tools/typescript-$* typescript@$*

.tools/prettier-%/node_modules/.bin/prettier: | node
	$(NPM) --prefix .tools/prettier-$* prettier@$*

.tools/claude-%/package.json: | node
	$(NPM) --prefix $(@D) @anthropic-ai/claude-code@$*

.tools/codex-%/package.json: | node
	$(NPM) --prefix $(@D) @openai/codex@$*

.tools/mcp-client-%/package.json: | node
	$(NPM) --prefix $(@D) @modelcontextprotocol/client@$*

.tools/mcp-conformance-%/package.json: | node
	$(NPM) --prefix $(@D) @modelcontextprotocol/conformance@$*

# The tests and benchmarks start PostgreSQL themselves, in a scratch directory.
node tmux postgres chromium ip wrk:
	@scripts/provide $@
