# Each goal installs what it needs, system packages included. ARGS goes to the goal's last command.

PYTHON ?= python3
LOCK := requirements-dev.txt
BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check install --quiet
# The default editable mode adds an import hook, which every start of fuzzer-cc would pay for.
# setuptools warns that it may drop this one, so the lock file pins the version that builds.
EDITABLE := --config-settings editable_mode=compat --editable .
PROJECT := pyproject.toml setup.py $(LOCK) $(wildcard native/*.[ch] native/*.py instrumentation/*.h)
C_FILES := '*.c' '*.h' '*.cc' '*.cpp' '*.hpp'

export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: help demo install dev test lint bench bench-packages bench-bugs bench-branches lock base-packages ruff format-check mypy imports c-format
# Two runs of apt or pip at once would collide.
.NOTPARALLEL:

help:
	@echo "make demo     fuzz a real library"
	@echo "make install  only set up .venv/bin/fuzzer and .venv/bin/fuzzer-cc"
	@echo "make test     run the tests            (ARGS='tests/targets -k cjson')"
	@echo "make lint     check style, types and imports"
	@echo "make bench    compare with AFL++ and libFuzzer; or bench-bugs, bench-branches   (ARGS=--help)"
	@echo "make lock     bring $(LOCK) in line with pyproject.toml   (ARGS=--upgrade)"

demo: install
	@.ci/install-packages targets/common/packages.txt targets/libpng/packages.txt
	$(BIN)/fuzzer demo $(ARGS)

test: dev
	@.ci/install-packages .ci/packages/test.txt $(wildcard tests/*/packages.txt targets/*/packages.txt)
	@.ci/run-setups $(wildcard tests/*/setup.sh)
	@# The tests start thousands of interpreters, and PYTHONDONTWRITEBYTECODE would have each compile our code.
	@$(BIN)/python -m compileall -q fuzzer bridge mutators
	@# Three workers keep two cores busy, since many tests wait.
	$(BIN)/pytest -n 3 --dist worksteal $(ARGS)

# The two benchmarks take different flags, so ARGS chooses the branch benchmark alone.
bench: $(if $(ARGS),,bench-bugs) bench-branches

bench-packages: dev
	@.ci/install-packages benchmarks/packages.txt $(wildcard targets/*/packages.txt)

bench-bugs: bench-packages
	$(BIN)/python -m benchmarks.bugs $(ARGS)

bench-branches: bench-packages
	$(BIN)/python -m benchmarks $(ARGS)

lint: ruff format-check mypy imports c-format

ruff: dev
	$(BIN)/ruff check .

format-check: dev
	$(BIN)/ruff format --check .

mypy: dev
	$(BIN)/mypy --strict

imports: dev
	$(BIN)/lint-imports

c-format:
	@.ci/install-packages .ci/packages/lint.txt
	git ls-files -z $(C_FILES) | xargs -0 clang-format-19 --dry-run --Werror

lock: | $(BIN)/pip
	$(PIP) --upgrade --target .tools/uv uv
	.tools/uv/bin/uv pip compile --quiet pyproject.toml --all-extras --group dev --universal \
	  --python-version 3.11 --no-annotate --custom-compile-command "make lock" --output-file $(LOCK) $(ARGS)

install: .venv/.installed

dev: .venv/.dev .venv/.installed

base-packages:
	@.ci/install-packages .ci/packages/base.txt

$(BIN)/pip: | base-packages
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=...")'
	$(PYTHON) -m venv .venv
	@# The launchers that older versions write import `re`, which slows each run of fuzzer-cc.
	@$(PIP) "pip>=25.3"

.venv/.dev: $(LOCK) | $(BIN)/pip
	@echo "Installing the development packages into .venv"
	@$(PIP) --requirement $(LOCK)
	@touch $@

.venv/.installed: $(PROJECT) | $(BIN)/pip
	@echo "Installing frontier-fuzzer into .venv"
	@PYTHONWARNINGS=ignore $(PIP) --constraint $(LOCK) --build-constraint $(LOCK) $(EDITABLE)
	@touch $@
