# Each target installs what it is missing. Everything built goes under build/.
VENV := build/venv
export PYTHON ?= python3
CONFIGURE := cmake -G Ninja -B build --log-level=WARNING $(CMAKE_OPTIONS)
CLANG_TIDY = $$(command -v clang-tidy-22 || echo clang-tidy)
CXX_FILES = $(shell git ls-files '*.cc' '*.c' '*.h')
UNDER_ASAN ?= threads_test core_test fabric_test chunks_test
UNDER_TSAN ?= threads_test fabric_test
MARKED ?= long or not long
DISTROS ?= bookworm trixie
DISTRO_TARGETS ?= demo-packages demo-build demo test

# The tests with these marks. Files run side by side, each in one process, since its tests share guests and
# servers. Then come the tests that need the machine to themselves.
define run_tests
$(VENV)/bin/pytest -m '($(1)) and not alone' --numprocesses auto --maxprocesses 8 --dist loadfile
$(VENV)/bin/pytest -m '($(1)) and alone'
endef

.PHONY: all bench-packages demo demo-packages demo-build images test test-full test-outside test-build test-distros soak sanitize sanitize-build fuzzers lint format clean

# Configuring every time turns on the features whose packages have come since.
all: $(VENV)/.run build/.packages
	@$(CONFIGURE)
	@ninja -C build

demo: demo-build
	build/bin/farseal demo

demo-packages: $(VENV)/.run
	@scripts/setup.sh demo

demo-build: demo-packages
	@$(CONFIGURE)
	@ninja -C build demo

# What `farseal bench programs` runs. Without them it leaves out some programs and parts.
bench-packages: $(VENV)/.run
	@scripts/setup.sh bench
	$(VENV)/bin/pip install --quiet -r requirements-bench.txt

images: all
	images/build.sh build build/images

test: test-build
	$(call run_tests,not long)

# The long guest suites, which `test` leaves out, on top of it.
test-full: test-build fuzzers
	$(call run_tests,$(MARKED))

test-build: $(VENV)/.develop
	@scripts/setup.sh test
	@$(CONFIGURE) -DFARSEAL_TESTS=ON
	@ninja -C build

# Go's and CPython's own tests, and the runtimes' recipes, in the unikernel: see docs/testing.md.
test-outside: test-build
	@scripts/setup.sh outside
	PYTHONPATH=cli:loadgen:tests $(VENV)/bin/python -m outside $(SUITES)
	$(if $(SUITES),,$(VENV)/bin/pytest tests/test_image_recipes.py)

# Each release and target in a fresh root: see docs/testing.md.
test-distros:
	scripts/test_distros.sh "$(DISTROS)" "$(DISTRO_TARGETS)" build-distros

soak: test-build
	PYTHONPATH=cli:loadgen:tests $(VENV)/bin/python -m soak $(SOAK)

sanitize: sanitize-build
	scripts/sanitize.sh run address,undefined $(UNDER_ASAN)
	scripts/sanitize.sh run thread $(UNDER_TSAN)

sanitize-build: $(VENV)/.develop
	@scripts/setup.sh test
	scripts/sanitize.sh build address,undefined $(UNDER_ASAN)
	scripts/sanitize.sh build thread $(UNDER_TSAN)

fuzzers:
	@scripts/setup.sh fuzz
	@CXX=clang++ cmake -G Ninja -S tests/fuzz -B build/fuzz --log-level=WARNING
	@ninja -C build/fuzz

lint: test-build
	@scripts/setup.sh lint
	@clang-format --dry-run --Werror $(CXX_FILES)
	scripts/cargo.sh fmt --check
	scripts/cargo.sh clippy --quiet --release --locked --target-dir $(CURDIR)/build/clippy -- -D warnings
	$(VENV)/bin/python scripts/check_includes.py
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/python scripts/tidy.py $(CLANG_TIDY)

format: $(VENV)/.develop
	@scripts/setup.sh lint
	@clang-format -i $(CXX_FILES)
	scripts/cargo.sh fmt
	$(VENV)/bin/ruff format

clean:
	rm -rf build

# Asked for once, so that whoever goes without a feature's packages is not asked at every build.
build/.packages: scripts/setup.sh | $(VENV)/.run
	@scripts/setup.sh build
	@touch $@

$(VENV)/.run: requirements.txt
	@scripts/setup.sh core
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet -r requirements.txt
	@touch $@

$(VENV)/.develop: requirements-dev.txt $(VENV)/.run
	$(VENV)/bin/pip install --quiet -r requirements-dev.txt
	@touch $@
