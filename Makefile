PYTHON ?= python3
UV := .tools/bin/uv
NPM := node_modules/.package-lock.json

.PHONY: demo test test-slow check docs pictures install

demo: $(UV)
	$(UV) run --quiet --frozen --python $(PYTHON) --no-dev nowlab demo

PYTEST = .venv/bin/pytest -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

test: install
	$(PYTEST) -m "not slow"

test-slow: install
	$(PYTEST) -m slow

check: install $(NPM)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	node_modules/.bin/biome check --error-on-warnings
	node_modules/.bin/tsc

docs: install
	.venv/bin/python -m docs.tools.reference

pictures: install
	.venv/bin/python -m docs.tools.pictures

install: $(UV)
	$(UV) sync --quiet --locked --compile-bytecode --python $(PYTHON) --all-extras --all-groups
	.venv/bin/python -m compileall -q app models storage # or each process may compile them anew

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet 'uv>=0.14,<0.15'

$(NPM): package-lock.json
	npm ci --no-audit --no-fund --loglevel error
