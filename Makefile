PYTHON ?= python3
UV := .tools/bin/uv

.PHONY: demo test test-slow check install

demo: $(UV)
	$(UV) run --quiet --frozen --python $(PYTHON) --no-dev nowlab demo

PYTEST = .venv/bin/pytest -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

test: install
	$(PYTEST) -m "not slow"

test-slow: install
	$(PYTEST) -m slow

check: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

install: $(UV)
	$(UV) sync --quiet --locked --compile-bytecode --python $(PYTHON) --all-extras --all-groups

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet 'uv>=0.14,<0.15'
