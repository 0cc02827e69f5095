# The interpreter that makes .venv (3.11 or later), and the torch to put in it. To skip CUDA on Linux:
#   make experiment TORCH="torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu"
PYTHON ?= python3
TORCH ?= torch==2.13.0
PORT ?= 5000
# Arguments for pytest, such as TESTS=tests/flows
TESTS ?=

export PATH := $(CURDIR)/.venv/bin:$(PATH)
export DVC_NO_ANALYTICS := 1
export MLFLOW_DISABLE_TELEMETRY := true

PACKAGES := packages/flows packages/bayes packages/priorflow
PROJECTS := $(addsuffix /pyproject.toml,$(PACKAGES) experiments)
VENV := .venv/bin/python
IS_RECENT := -c 'import sys; sys.exit(sys.version_info < (3, 11))'
# One command for all four, or pip would ask the index for the siblings.
INSTALL := $(VENV) -m pip install --quiet $(addprefix -e ,$(PACKAGES)) -e

.PHONY: experiment test lint ui benchmark paper-tables cluster dist

# With --force, since DVC sees neither the libraries' versions nor MLflow's store. The stages still
# compute only what their own cache lacks.
experiment: .venv/.installed
	$(VENV) -m experiments link
	$(VENV) -m dvc repro --force
	@echo
	@cat outputs/report/summary.md
	@echo "The figures are in outputs/report. To compare the runs in MLflow: make ui"

test: .venv/.installed-dev
	$(VENV) -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(TESTS)

lint: .venv/.installed-dev
	$(VENV) -m ruff check .
	$(VENV) -m ruff format --check .
	$(VENV) -m mypy
	.venv/bin/lint-imports

ui: .venv/.installed
	$(VENV) -m experiments ui --port $(PORT)

# glibc would hand each large tensor's pages back to the system, which costs a fit up to a third.
benchmark: export MALLOC_MMAP_THRESHOLD_ := 1000000000
benchmark: export MALLOC_TRIM_THRESHOLD_ := 2000000000
benchmark: .venv/.installed-baselines
	$(VENV) -m experiments run --benchmark
	$(VENV) -m experiments page

paper-tables: .venv/.installed
	$(VENV) -m experiments paper-tables

cluster: .venv/.installed-cluster
	$(VENV) -m experiments cluster

dist: | .venv/.created
	$(RM) -r dist
	$(VENV) -m pip wheel --quiet --no-deps --wheel-dir dist $(addprefix ./,$(PACKAGES))
	$(VENV) -m pip wheel --quiet --no-deps --wheel-dir dist/predict ./packages/priorflow-predict

# An unusable .venv goes first: it is on the PATH, where it would pass for $(PYTHON).
.venv/.created:
	@{ $(VENV) $(IS_RECENT) && { $(VENV) -m pip --version || $(VENV) -m ensurepip; }; } \
		>/dev/null 2>&1 || $(RM) -r .venv
	@test -d .venv || $(PYTHON) $(IS_RECENT) || \
		{ echo "$(PYTHON) is not Python 3.11 or later. Name one: make PYTHON=python3.11" >&2; exit 1; }
	@test -d .venv || $(PYTHON) -m venv .venv || \
		{ $(RM) -r .venv; echo "$(PYTHON) cannot make a virtual environment. On Debian: apt install python3-venv" >&2; exit 1; }
	@touch $@

.venv/.installed: $(PROJECTS) | .venv/.created
	@echo "Installing into .venv. The first time, this takes a few minutes."
	$(VENV) -m pip install --quiet $(TORCH)
	$(INSTALL) experiments
	touch $@

.venv/.installed-%: .venv/.installed
	$(INSTALL) 'experiments[$*]'
	touch $@
