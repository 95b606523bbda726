VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test lint install clean

demo: install
	$(BIN)/graphreel demo

test: install
	$(BIN)/graphreel setup
	$(BIN)/pytest -n auto
	$(MAKE) lint

lint:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# uv rebuilds the recorder whenever one of its sources has changed.
install: $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(VENV) --editable . --group dev
	$(BIN)/python -m compileall -q src replay tracer tui

$(BIN)/uv:
	python3 -m venv $(VENV)
	$(BIN)/pip install --quiet uv

clean:
	rm -rf $(VENV) build dist .*_cache .hypothesis
