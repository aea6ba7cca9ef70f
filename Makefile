# Needs Rust, a C compiler, Python 3.10 or later, and make. All else is installed into .venv.

PYTHON ?= python3
PYTHONS ?= python3.10 python3.11 python3.12 python3.13
VENV := .venv
BIN := $(VENV)/bin
NEWEST_TENSORDICT := $(VENV)/newest-tensordict

export VIRTUAL_ENV := $(abspath $(VENV))
export PYO3_PYTHON := $(abspath $(BIN)/python)
export PIP_DISABLE_PIP_VERSION_CHECK := 1

.PHONY: demo demo-agent bench simulate test test-peers test-wheel test-pythons lint build fetch
.NOTPARALLEL:

demo: $(VENV)/has-demo build
	$(BIN)/python examples/grpo $(OPTIONS)

demo-agent: $(VENV)/has-demo build
	$(BIN)/python examples/agent $(OPTIONS)

# Runs verl's own GRPO trainer on a CPU. OPTIONS=--help tells more.
.PHONY: verl
verl: $(VENV)/has-verl $(VENV)/verl build
	PYTHONPATH=$(abspath $(VENV)/verl) $(BIN)/python examples/verl $(OPTIONS)

$(VENV)/verl: examples/verl/requirements.txt | $(VENV)/has-pip
	rm -rf $@
	$(BIN)/pip install --quiet --no-deps --target $@ --requirement $<

# Runs beside TransferQueue, and draws a chart. OPTIONS=--help tells more.
bench: $(VENV)/has-bench build
	PYTHONPATH=tests $(BIN)/python benchmarks/versus $(OPTIONS)

# Runs a whole deployment with a data folder through faults, once for each seed. OPTIONS=--help tells more.
simulate:
	cargo run --locked --profile simulation --package headrace-simulation -- $(OPTIONS)

# Many tests wait out a timeout, so there are more workers than a small machine has cores. Those on Ray take
# longest, and come first.
test: $(VENV)/has-test $(NEWEST_TENSORDICT) build lint
	cargo test --locked --workspace --exclude headrace-python --exclude 'headrace-fuzz*'
	$(BIN)/python -m pytest --numprocesses 4 --dist loadgroup --no-loadscope-reorder
	PYTHONPATH=$(abspath $(NEWEST_TENSORDICT)) $(BIN)/python -m pytest tests/native/values tests/drop_in/test_values.py

# Runs the tests, tutorials and recipes that TransferQueue ships, unchanged, on Headrace, and compares the two.
# Also runs DeepSpeed on the swap handle, and the real storage backends; see docs/reference/backends.md for libraries.
# SUITES keeps only those of its files whose names contain one of the given words.
test-peers: $(VENV)/has-peers build
	$(BIN)/python tests/peers/run.py $(SUITES)
	$(BIN)/python -m pytest tests/peers

# Builds the wheel into dist/, installs it outside the checkout beside TransferQueue with pip and with uv, and uses it there.
test-wheel: $(VENV)/has-test
	rm -rf dist
	$(BIN)/maturin build --release --locked --interpreter $(PYO3_PYTHON) --out dist
	$(BIN)/python -m pytest tests/wheel --wheel="$$(echo dist/*.whl)"

# Builds a release's wheels for this processor into dist/. Zig links them against an old glibc.
# Python's stable ABI has buffers only from 3.11 on, so 3.10 needs a wheel of its own.
PORTABLE_BUILD := PATH="$(abspath $(BIN)):$$PATH" maturin build --release --locked --zig --compatibility manylinux_2_28 --out dist
.PHONY: wheels
wheels: $(VENV)/has-release
	rm -rf dist
	$(PORTABLE_BUILD) --features pyo3/abi3-py311
	$(PORTABLE_BUILD) --interpreter python3.10

# Installs the package as a user would, with neither torch nor NumPy, on each of PYTHONS.
test-pythons:
	set -e; for python in $(PYTHONS); do \
		$$python -m venv --clear target/bare; \
		env -u VIRTUAL_ENV -u PYO3_PYTHON target/bare/bin/pip install --quiet . psutil pytest pytest-timeout; \
		target/bare/bin/python -m pytest tests/native/test_bare.py; \
	done

lint: $(VENV)/has-test
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	PYTHONPATH=python $(BIN)/lint-imports --no-cache

# Downloads all that `test`, `test-wheel` and `test-peers` need, so that they can then run with no network.
fetch: $(VENV)/has-build $(VENV)/has-test $(VENV)/has-peers $(NEWEST_TENSORDICT)
	cargo fetch --locked
	$(BIN)/python tests/peers/run.py --fetch

build: $(VENV)/has-build
	$(BIN)/maturin develop --release --locked

$(VENV)/has-pip:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet 'pip>=25.1'
	touch $@

.PRECIOUS: $(VENV)/has-%
$(VENV)/has-%: pyproject.toml | $(VENV)/has-pip
	$(BIN)/pip install --progress-bar off --group $*
	touch $@

$(NEWEST_TENSORDICT): pyproject.toml | $(VENV)/has-pip
	rm -rf $@
	$(BIN)/pip install --quiet --no-deps --target $@ tensordict 'pyvers>=0.2,<0.3'
