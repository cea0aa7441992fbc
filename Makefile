PYTHON ?= python3
PORT ?= 8000
BIN := .venv/bin
# The tests start some 250 servers, each of which would otherwise compile its imports anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-quick lint

demo: .venv/.server-installed
	@$(BIN)/python scripts/demo.py $(PORT)

# The kernels are compiled first, or each worker's first server would do it, all at the same time.
# One worker more than CI has cores, since many tests mostly wait for a server.
test: .venv/.dev-installed
	$(BIN)/python -c 'from replayserve_app.runtime.service import compile_kernels; compile_kernels()'
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

# For the edit loop: every layer once, without torch, Ray, a browser, restarts or long random runs.
QUICK_TESTS := \
	$(addprefix tests/sampling/test_,cases.py extending.py fields.py orders.py views.py) \
	$(addprefix tests/buffers/test_,cases.py priorities.py) \
	$(addprefix tests/formats/test_,csv.py readers.py refusals.py) \
	$(addprefix tests/sdk/test_,episode_fetching.py objects.py surface.py updates.py) \
	tests/gathering/test_plans.py \
	tests/service/test_access.py tests/store/test_released.py tests/test_columns.py

test-quick: .venv/.dev-installed
	$(BIN)/pytest -n 2 --dist loadfile -q -k "not torch and not cuda and not restart" $(QUICK_TESTS)

lint: .venv/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

# pip is the last thing that venv makes, so a venv that failed half-way is made again.
$(BIN)/pip:
	$(PYTHON) -m venv .venv

# Editable, so that only a change of dependencies needs another install.
.venv/.server-installed: pyproject.toml | $(BIN)/pip
	@echo "Installing the server into .venv"
	$(BIN)/pip install --quiet -e '.[server]'
	@touch $@

# torch goes first, so that the packages that depend on it keep the tested release.
# Compiling all of their modules would take a minute, and few are ever imported.
.venv/.dev-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --no-compile torch==2.13.0
	$(BIN)/pip install --no-compile -e '.[dev]'
	@touch $@ .venv/.server-installed
