VENV := .venv
BIN := $(VENV)/bin
WHEEL_TESTS := $(foreach name,calls memory stress trigger,tests/tracer/test_$(name).py) \
	-k "not sanitizer and not interpreter and not execs"

.PHONY: demo test test-wheels lint install wheels clean

demo: install
	$(BIN)/graphreel demo

test: install
	$(BIN)/graphreel setup
	$(BIN)/pytest -n auto
	$(MAKE) lint

# The recorder's tests again, with each wheel's recorder, glibc 2.28, and qemu-user for aarch64.
# Those left out need another compiler's libraries, this machine's Python, or an emulated exec.
test-wheels: install wheels
	$(BIN)/python wheels/toolchains.py aarch64 --emulator
	GRAPHREEL_TEST_CPU=x86_64 $(BIN)/pytest -n auto $(WHEEL_TESTS)
	GRAPHREEL_TEST_CPU=aarch64 $(BIN)/pytest -n auto $(WHEEL_TESTS)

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
