# Every target sets up what it needs.
PYTHON ?= python3
VENV := .venv
BIN := $(abspath $(VENV))/bin
export PYO3_PYTHON := $(BIN)/python

.PHONY: build demo test lint bench soak fuzz

$(VENV)/.created:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade "pip>=25.1" "maturin>=1.9,<2"
	touch $@

$(VENV)/.tools: $(VENV)/.created pyproject.toml
	$(BIN)/python -m pip install --quiet --group test --group peers --group lint
	touch $@

$(VENV)/.built: $(VENV)/.created pyproject.toml Cargo.toml Cargo.lock \
		$(shell find rust/core/src rust/bindings/src -name '*.rs') $(wildcard rust/*/Cargo.toml)
	VIRTUAL_ENV=$(abspath $(VENV)) $(BIN)/maturin develop --release --quiet
	touch $@

build: $(VENV)/.built

demo: build
	$(BIN)/seqlane demo

test: build $(VENV)/.tools
	cargo test --locked --package seqlane-core
	$(BIN)/pytest

lint: build $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest seqlane._core
	cargo fmt --check
	cargo fmt --check --manifest-path rust/fuzz/Cargo.toml
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --manifest-path rust/fuzz/Cargo.toml --target-dir target -- -D warnings

bench: build $(VENV)/.tools
	$(BIN)/pytest --benchmark-only

soak: build $(VENV)/.tools
	SEQLANE_SOAK_STREAMS=100000 $(BIN)/pytest -s tests/test_soak.py

# The core has no unsafe code, so no sanitizer is needed, and hence no nightly compiler.
FUZZ_SECONDS ?= 600
fuzz: fuzz-wire fuzz-router
fuzz-%:
	cargo fuzz --version || cargo install cargo-fuzz
	mkdir -p rust/fuzz/corpus/$*
	cargo fuzz run --fuzz-dir rust/fuzz --sanitizer none --debug-assertions $* \
		rust/fuzz/corpus/$* rust/fuzz/seeds -- -max_total_time=$(FUZZ_SECONDS) -max_len=2048
