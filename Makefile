PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
# It pins a MuJoCo that it does not need.
METAWORLD := --no-deps metaworld==3.1.1
PYTEST := pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-learning test-oldest test-newest lint docs benchmark peers gpu-check

demo: $(VENV)/installed
	$(BIN)/afterwit train her FetchPush-v4 --until-success 0.9

test: $(VENV)/installed-dev
	$(BIN)/$(PYTEST) -m 'not learning and not processes' $(TESTS)

# `make test` keeps one learning test for each family of algorithms. These are the others, and
# those that train on several ranks or kill a run.
test-learning: $(VENV)/installed-dev
	$(BIN)/$(PYTEST) -m 'learning or processes' $(TESTS)

# Every lower bound in pyproject.toml, exactly. Run it with the oldest Python, 3.11.
test-oldest:
	$(PYTHON) -m venv --clear .venv-oldest
	grep -oE '"[A-Za-z0-9-]+>=[0-9.]+' pyproject.toml | sed 's/"//; s/>=/==/' >.venv-oldest/bounds.txt
	.venv-oldest/bin/pip install --quiet --constraint .venv-oldest/bounds.txt --editable '.[dev]'
	.venv-oldest/bin/pip install --quiet $(METAWORLD)
	.venv-oldest/bin/$(PYTEST) $(TESTS)

# Nothing pinned. An extra with no wheel for this Python is left out, and its tests skip.
test-newest:
	$(PYTHON) -m venv --clear .venv-newest
	.venv-newest/bin/pip install --quiet hypothesis pytest pytest-xdist
	for extra in '.[atari]' '.[minari]' '.[mpi]' '.[onnx]' onnxruntime '.[retro]' \
		'.[mlflow]' '.[sweep]' '.[tensorboard]' '.[video]' '.[wandb]' highway-env; do \
		.venv-newest/bin/pip install --quiet --only-binary :all: "$$extra" || echo "Left out $$extra."; \
	done
	.venv-newest/bin/pip install --quiet --editable .
	.venv-newest/bin/pip install --quiet $(METAWORLD)
	.venv-newest/bin/$(PYTEST) $(TESTS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/installed-dev
	$(BIN)/mkdocs build --strict

TASKS ?= fetch metaworld
benchmark: $(VENV)/installed-dev
	$(PIP) --no-deps panda-gym pybullet
	$(BIN)/python -m benchmarks run $(TASKS)

# The other libraries that some benchmarks compare with.
peers: .venv-peers/installed

# Needs an NVIDIA GPU. Trains every algorithm on it, and times a few tasks.
gpu-check: $(VENV)/installed
	$(PIP) --editable '.[atari,cuda,mjx]'
	$(BIN)/python -m benchmarks gpu

.venv-peers/installed: benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable '.[dev]'
	$(PIP) $(METAWORLD)
	touch $@ $(VENV)/installed
