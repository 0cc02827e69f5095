# The interpreter that makes .venv (3.11 to 3.14), and the torch to put in it. To skip CUDA on Linux:
#   make experiment TORCH="torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu"
PYTHON ?= python3
TORCH ?= torch==2.13.0
PORT ?= 5000
# Arguments for pytest, such as TESTS=tests/flows
TESTS ?=
STUDY ?= active
QUICK_TESTS := flows/test_made.py flows/test_elementwise.py flows/test_models.py bayes/test_kl.py \
	bayes/test_layers.py priorflow/io priorflow/test_schema.py priorflow/test_metrics.py \
	priorflow/test_predictive.py priorflow/test_recipe.py priorflow/test_model_file.py \
	experiments/test_config.py test_figures.py

export PATH := $(CURDIR)/.venv/bin:$(PATH)
export DVC_NO_ANALYTICS := 1
export MLFLOW_DISABLE_TELEMETRY := true

PACKAGES := packages/flows packages/bayes packages/priorflow
PROJECTS := $(addsuffix /pyproject.toml,$(PACKAGES) experiments)
VENV := .venv/bin/python
# The default torch has no build for Python 3.15. One that you name may have.
NEWEST := $(if $(findstring torch==2.13.,$(TORCH)),14,99)
IS_FIT := -c 'import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, $(NEWEST)))'
# One command for all four, or pip would ask the index for the siblings.
INSTALL := $(VENV) -m pip install --quiet $(addprefix -e ,$(PACKAGES)) -e

.PHONY: install experiment test quick-test docs figures lint ui benchmark study paper-tables cluster dist

install: .venv/.installed

# With --force, since DVC sees neither the libraries' versions nor MLflow's store. The stages still
# compute only what their own cache lacks.
experiment: .venv/.installed
	$(VENV) -m experiments link
	$(VENV) -m dvc repro --force
	@echo
	@cat outputs/report/summary.md
	@echo
	@echo "The figures:" outputs/report/*.png
	@echo "To compare the runs in MLflow: make ui"

test: .venv/.installed-dev
	$(VENV) -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(TESTS)

# Mathematics, files and one fit of each kind. The slow statistical tests are left to `make test`.
quick-test:
	$(MAKE) test TESTS="$(addprefix tests/,$(QUICK_TESTS))"

docs: .venv/.installed-docs
	NO_MKDOCS_2_WARNING=1 $(VENV) -m mkdocs build
	@echo "The manual: site/index.html. Its search needs a server: python3 -m http.server -d site"

figures: .venv/.installed
	$(VENV) -m experiments figures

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
benchmark: .venv/.installed-baselines .venv/.installed-everyday
	$(VENV) -m experiments run --benchmark
	$(VENV) -m experiments page

# One of experiments/studies/*.yaml, such as: make study STUDY=active
study: .venv/.installed-everyday
	$(VENV) -m experiments run --params experiments/studies/$(STUDY).yaml

paper-tables: .venv/.installed
	$(VENV) -m experiments paper-tables

cluster: .venv/.installed-cluster
	$(VENV) -m experiments cluster

# Each wheel is built from its source distribution, which shows that this is whole.
dist: | .venv/.created
	$(RM) -r dist
	$(VENV) -m pip install --quiet 'build>=1.4'
	for package in $(PACKAGES); do $(VENV) -m build --quiet --quiet --outdir dist $$package || exit; done

# An unusable .venv goes first: it is on the PATH, where it would pass for $(PYTHON).
.venv/.created:
	@{ $(VENV) $(IS_FIT) && { $(VENV) -m pip --version || $(VENV) -m ensurepip; }; } \
		>/dev/null 2>&1 || $(RM) -r .venv
	@test -d .venv || $(PYTHON) $(IS_FIT) || \
		{ echo "$(PYTHON) is not Python 3.11 to 3.14. Name one: make PYTHON=python3.11" >&2; exit 1; }
	@test -d .venv || $(PYTHON) -m venv .venv || \
		{ $(RM) -r .venv; echo "$(PYTHON) cannot make a virtual environment. On Debian: apt install python3-venv" >&2; exit 1; }
	@touch $@

# If torch cannot be had, a .venv that is still empty goes, so that another PYTHON can be tried.
.venv/.installed: $(PROJECTS) | .venv/.created
	@echo "Installing into .venv. The first time, this takes a few minutes."
	$(VENV) -m pip install --quiet $(TORCH) || \
		{ test -n "$$($(VENV) -m pip freeze)" || $(RM) -r .venv; \
		echo "Cannot install $(TORCH) for this Python. Name another PYTHON or TORCH." >&2; exit 1; }
	$(INSTALL) experiments
	touch $@

.venv/.installed-%: .venv/.installed
	$(INSTALL) 'experiments[$*]'
	touch $@
