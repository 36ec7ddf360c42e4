PYTHON ?= $$(scripts/find-python $(shell cat .python-version))
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest

.PHONY: demo lint test test-servers test-browser test-install bench bench-art bench-operon

.venv/pyvenv.cfg: .python-version
	python="$(PYTHON)" && "$$python" -m venv --clear .venv

.venv/.base: pyproject.toml .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.dev: pyproject.toml .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ .venv/.base

demo: .venv/.base
	$(BIN)/unlogit demo

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/ty check
	$(BIN)/lint-imports

test: lint
	$(PYTEST) -n auto

# Needs PostgreSQL, and R with plumber; the Python servers install themselves under .servers/.
test-servers: .venv/.dev
	$(PYTEST) -m servers tests/servers

# Needs chromium and firefox-esr on the PATH.
test-browser: .venv/.dev
	$(PYTEST) -m browser

# Needs Python 3.14 and 3.15.
test-install: .venv/.dev
	$(PYTEST) -m install tests/install

# ONLY="queries speed" runs some parts; ONLY=plots redraws the figures in docs/images.
bench: .venv/.dev
	$(BIN)/python -m bench $(ONLY)

# Installs ART in its own environment, so that the benchmark runs it too.
bench-art:
	python="$(PYTHON)" && "$$python" -m venv .venv-art
	.venv-art/bin/python -m pip install --quiet adversarial-robustness-toolbox==1.20.1 packaging torch==2.13.0

# The same for Operon, which the benchmark runs beside term discovery.
bench-operon:
	python="$(PYTHON)" && "$$python" -m venv .venv-operon
	.venv-operon/bin/python -m pip install --quiet pyoperon==0.6.2 scikit-learn pandas
