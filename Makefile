# Every target sets up what it needs.
PYTHON ?= python3
VENV := .venv
BIN := $(abspath $(VENV))/bin
export PYO3_PYTHON := $(BIN)/python

.PHONY: build tools demo test lint package matrix test-browser test-model bench soak fuzz cargo-fuzz

$(VENV)/.created:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade "pip>=25.1" "maturin>=1.9.4,<2"
	touch $@

$(VENV)/.tools: $(VENV)/.created pyproject.toml
	$(BIN)/python -m pip install --quiet --group test --group peers --group lint
	touch $@

$(VENV)/.built: $(VENV)/.created pyproject.toml Cargo.toml Cargo.lock \
		$(shell find rust/core/src rust/bindings/src -name '*.rs') $(wildcard rust/*/Cargo.toml)
	VIRTUAL_ENV=$(abspath $(VENV)) $(BIN)/maturin develop --release --quiet
	touch $@

build: $(VENV)/.built

tools: $(VENV)/.tools

demo: build
	$(BIN)/seqlane demo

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

package: build
	.ci/check-package $(BIN)/python

PYTHONS ?= 3.12 3.13 3.14 3.14t 3.15
matrix:
	.ci/matrix $(PYTHONS)

test-browser: build tools
	$(BIN)/python -m pip install --quiet --group browser
	SEQLANE_BROWSER=1 $(BIN)/pytest tests/browser

test-model: build tools
	PATH="$(BIN):$$PATH" tests/model/run

bench: build tools
	$(BIN)/python -m pip install --quiet --group rivals
	$(BIN)/pytest --benchmark-only benches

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
