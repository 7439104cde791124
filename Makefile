# Every target sets up what it needs.
PYTHON ?= python3
VENV := .venv
BIN := $(abspath $(VENV))/bin
export PYO3_PYTHON := $(BIN)/python

.PHONY: build tools rivals demo test lint package test-extras matrix test-browser test-model
.PHONY: test-frameworks
.PHONY: bench bench-quick figures chart soak fuzz cargo-fuzz

$(VENV)/.created:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade "pip>=25.1" "maturin>=1.9.4,<2"
	touch $@

$(VENV)/.tools: $(VENV)/.created pyproject.toml
	$(BIN)/python -m pip install --quiet --group test --group peers --group lint
	touch $@

$(VENV)/.rivals: $(VENV)/.tools
	$(BIN)/python -m pip install --quiet --group rivals
	touch $@

$(VENV)/.built: $(VENV)/.created pyproject.toml Cargo.toml Cargo.lock \
		$(shell find rust/core/src rust/bindings/src -name '*.rs') $(wildcard rust/*/Cargo.toml)
	VIRTUAL_ENV=$(abspath $(VENV)) $(BIN)/maturin develop --release --quiet
	touch $@

build: $(VENV)/.built

tools: $(VENV)/.tools

rivals: $(VENV)/.rivals

demo: build
	$(BIN)/seqlane demo

# A free-threaded Python gives freed memory back only after a delay, which would look like a leak.
test soak matrix: export MIMALLOC_PURGE_DELAY := 0

test: build tools
	cargo test --locked --package seqlane-core
	$(BIN)/pytest --numprocesses logical --dist loadfile

lint: build tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/python .ci/check_stubs.py
	cargo fmt --check
	cargo fmt --check --manifest-path rust/fuzz/Cargo.toml
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --manifest-path rust/fuzz/Cargo.toml --target-dir target -- -D warnings

WHEEL_DIR := $(abspath dist/checked)
package: build
	rm -rf $(WHEEL_DIR)
	WHEEL_DIR=$(WHEEL_DIR) .ci/check-package $(BIN)/python

test-extras: package tools
	SEQLANE_WHEEL=$$(ls $(WHEEL_DIR)/*.whl) $(BIN)/pytest --timeout 600 tests/extras

PYTHONS ?= 3.12 3.13 3.14 3.14t 3.15
matrix:
	.ci/matrix $(PYTHONS)

test-browser: build tools
	$(BIN)/python -m pip install --quiet --group browser
	SEQLANE_BROWSER=1 $(BIN)/pytest tests/browser

test-frameworks: build tools
	$(BIN)/python -m pip install --quiet --group frameworks
	SEQLANE_FRAMEWORKS=1 $(BIN)/pytest tests/sdk/test_ways.py

test-model: build tools
	PATH="$(BIN):$$PATH" tests/model/run

BENCH ?= benches
bench: build rivals
	$(BIN)/pytest --benchmark-only $(BENCH)

bench-quick: export SEQLANE_BENCH_QUICK := 1
bench-quick: bench

FIGURES ?= long-replies texts-and-sizes paced-streams small-calls
figures: build rivals
	$(BIN)/python -m benches.figures $(FIGURES)

chart: FIGURES := long-replies
chart: figures

soak: build tools
	SEQLANE_SOAK_STREAMS=100000 $(BIN)/pytest -s --timeout 3600 tests/soak

FUZZ_SECONDS ?= 600
FUZZ_TARGETS := $(basename $(notdir $(wildcard rust/fuzz/fuzz_targets/*.rs)))
fuzz: $(FUZZ_TARGETS:%=fuzz-%)

cargo-fuzz:
	cargo fuzz --version || cargo install --locked cargo-fuzz

# The core has no unsafe code, so no sanitizer is needed, and hence no nightly compiler.
fuzz-%: cargo-fuzz
	mkdir -p rust/fuzz/corpus/$*
	cargo fuzz run --fuzz-dir rust/fuzz --sanitizer none --debug-assertions $* \
		rust/fuzz/corpus/$* rust/fuzz/seeds -- -max_total_time=$(FUZZ_SECONDS) -max_len=2048
