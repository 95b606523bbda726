VENV := .venv
BIN := $(VENV)/bin
AARCH64_TESTS := $(foreach name,calls flight sources stress user_lines,tests/tracer/test_$(name).py)

.PHONY: demo test test-aarch64 lint install wheels clean

demo: install
	$(BIN)/graphreel demo

test: install
	$(BIN)/graphreel setup
	$(BIN)/pytest -n auto
	$(MAKE) lint

# The recorder's tests again, with the recorder and the test programs under qemu-user.
test-aarch64: install
	$(BIN)/python wheels/toolchains.py aarch64 --emulator
	GRAPHREEL_TEST_CPU=aarch64 $(BIN)/pytest -n auto $(AARCH64_TESTS)

lint:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# uv rebuilds the recorder whenever one of its sources has changed.
install: $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(VENV) --editable . --group dev
	$(BIN)/python -m compileall -q src replay tracer tui

wheels: $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(VENV) --group wheels
	$(BIN)/python wheels/build_wheels.py

$(BIN)/uv:
	python3 -m venv $(VENV)
	$(BIN)/pip install --quiet uv

clean:
	rm -rf $(VENV) build dist .*_cache .hypothesis
