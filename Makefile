# Every target does its own set-up, given Python 3.11+ and Rust. `make` lists them.

PYTHON ?= python3
# Of the free-threaded wheel.
PROFILE := release

BIN := .venv/bin
MATURIN := VIRTUAL_ENV="$(CURDIR)/.venv" $(BIN)/maturin
PROVIDE := scripts/provide.sh
WHEEL := dist/*-abi3-*.whl
INSTALL_WHEEL := -m pip install -q --force-reinstall --no-deps

export PATH := $(CURDIR)/.tools/bin:$(PATH):/usr/sbin
export PYO3_PYTHON := $(CURDIR)/$(BIN)/python

.NOTPARALLEL:
.PHONY: help demo test lint test-rust test-lowest test-free-threaded test-install soak bench \
	check-platforms check-workflow develop dist first-release free-threaded \
	free-threaded-if-possible side-by-side servers clean

help:
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F'|' '{ printf "make %-16s %s\n", $$1, $$2 }'

demo: develop ## Send a burst at a limited FastAPI app
	$(BIN)/python examples/demo.py

test: side-by-side lint test-free-threaded test-lowest ## Run every check and test
	$(BIN)/python -m pytest -n 2

# A release build keeps only one core busy, so what has no deadline runs beside it.
side-by-side: .venv/has-demo
	$(MAKE) dist free-threaded-if-possible PROFILE=quick & wheels=$$!; \
		$(MAKE) .venv/lowest servers first-release test-rust; rest=$$?; wait $$wheels && exit $$rest

lint: .venv/has-dev develop ## Check format, lints, layers, types and stubs
	cargo fmt --check
	cargo clippy --quiet --all-targets --all-features -- -D warnings
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --allowlist scripts/stubtest-allowlist.txt tidegate._native

test-rust:
	cargo test --quiet --lib

# Outside CI, a machine that cannot get Python 3.14t goes without.
free-threaded-if-possible:
	@if $(PROVIDE) python3.14t || [ -n "$$CI" ]; then $(MAKE) free-threaded; fi

test-free-threaded:
	@$(MAKE) free-threaded-if-possible PROFILE=quick
	@if [ -d .venv-3.14t ]; then .venv-3.14t/bin/python -m pytest -q tests/core/test_threads.py; \
		else echo "Skipping the tests on Python 3.14t."; fi

# What needs a package that the extras do not name, such as a server, runs only on the newest.
test-lowest: .venv/has-dev .venv/lowest develop servers
	PYTHONPATH="$(CURDIR)/.venv/lowest" $(BIN)/python -m pytest -q -n 2 -W ignore::DeprecationWarning \
		tests/web tests/outbound tests/observing \
		$(patsubst %,tests/redis/test_%.py,cluster outages sentinel settings sharding_proxy) \
		--ignore tests/web/test_servers.py --ignore tests/web/test_migrating.py \
		--ignore tests/outbound/test_recipes.py --ignore tests/web/test_overload.py

test-install: .venv/has-dev dist free-threaded servers ## Install each kind of package on each Python
	@$(PROVIDE) python3.11 python3.14
	$(BIN)/python -m pytest -v tests/shipping/install_matrix.py

soak: .venv/has-dev develop ## Run the 20-minute soak
	$(BIN)/python -m tests.soak $(ARGS)

bench: .venv-bench/has-bench dist free-threaded-if-possible servers ## Measure, and rewrite docs/performance.md
	@$(PROVIDE) wrk goaccess
	.venv-bench/bin/python $(INSTALL_WHEEL) $(WHEEL)
	.venv-bench/bin/python -m benches $(ARGS)

check-platforms: ## Type-check the Rust code for macOS and Windows
	scripts/check-platforms.sh

check-workflow: ## Lint the GitHub Actions workflow
	@$(PROVIDE) actionlint
	actionlint

clean: ## Remove environments, tools and builds
	rm -rf .venv .venv-* .tools dist target python/tidegate/*.so

# Builds

develop: .venv/has-demo ## Build the package into .venv, with its Python files editable
	$(MATURIN) develop --release --quiet --group demo >/dev/null

dist: .venv/has-demo ## Build a wheel and an sdist into dist/
	rm -f $(WHEEL) dist/*.tar.gz
	$(MATURIN) build --release --quiet --interpreter "$(PYO3_PYTHON)" --out dist
	$(MATURIN) sdist --out dist

# The release that wrote format 1, for the tests of upgrades. It needs this project's history.
FORMAT_1 := 82cc375
first-release: .venv/has-demo
	@if git cat-file -e $(FORMAT_1) 2>/dev/null; then $(MAKE) -s .tools/format-1; \
		else echo "Skipping the tests of upgrades: there is no history."; fi

.tools/format-1:
	rm -rf $@.source && mkdir -p $@.source && git archive $(FORMAT_1) | tar -x -C $@.source
	cd $@.source && $(CURDIR)/$(BIN)/maturin build --quiet --interpreter "$(PYO3_PYTHON)" --out dist
	$(BIN)/python -m pip install -q --no-deps --target $@ $@.source/dist/*.whl
	rm -rf $@.source

# A wheel from its own target directory, so that it and the abi3 build leave each other alone.
free-threaded: .venv/has-demo .venv-3.14t/has-pytest
	rm -f dist/*-cp314t-*.whl
	$(MATURIN) build --profile $(PROFILE) --quiet --interpreter .venv-3.14t/bin/python \
		--out dist --target-dir target/3.14t
	.venv-3.14t/bin/python $(INSTALL_WHEEL) dist/*-cp314t-*.whl

# Environments. The file has-GROUP marks a dependency group of pyproject.toml as installed.

define install_group
$(@D)/bin/python -m pip install -q 'pip>=25.1'
$(@D)/bin/python -m pip install -q --group $(patsubst has-%,%,$(@F))
@touch $@
endef

.venv/has-demo .venv/has-dev: pyproject.toml | .venv/bin/pip
	$(install_group)

.venv-bench/has-bench: pyproject.toml | .venv-bench/bin/pip
	$(install_group)

.venv-3.14t/has-pytest: pyproject.toml | .venv-3.14t/bin/pip
	$(install_group)

.venv/lowest: .venv/has-dev
	rm -rf $@
	$(BIN)/python scripts/lowest.py > $@.txt
	$(BIN)/python -m pip install -q --no-deps --group beside-lowest -r $@.txt --target $@

.venv/bin/pip .venv-bench/bin/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Set PYTHON to 3.11 or newer")'
	$(PYTHON) -m venv $(@:/bin/pip=)

.venv-3.14t/bin/pip:
	@$(PROVIDE) python3.14t
	python3.14t -m venv .venv-3.14t

servers:
	@$(PROVIDE) redis-server nginx
	@$(PROVIDE) nutcracker || echo "Skipping the tests behind a sharding proxy."
	@$(PROVIDE) runsc || echo "Skipping the tests under gVisor."
