PYTHON ?= python3
BIN := .venv/bin
# How many tests run at once. Each takes up to 3 GB of memory.
JOBS ?= 2
# Where .ci/tools puts helm, promtool, hadolint, MinIO and Azurite.
export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PHONY: demo dev tools test test-slow lint peers benchmarks test-cluster manifests

demo: .venv/.installed
	$(BIN)/shardfit demo

dev: .venv/.installed-dev

# A test whose program cannot be had here is skipped, and says why.
tools:
	@PYTHON=$(PYTHON) .ci/tools || true

test: dev tools
	$(BIN)/pytest -m 'not slow' -n $(JOBS) --dist loadfile

# One at a time, since most start several workers.
test-slow: dev tools
	$(BIN)/pytest -m slow

lint: dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# The rivals of the benchmarks, in an environment of their own.
peers:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -r benchmarks/peers/requirements.txt

benchmarks: dev
	$(BIN)/python -m benchmarks

# make test-cluster KUBE_CONTEXT=kind-kind IMAGE=shardfit:dev HOST_IP=172.18.0.1; see docs/kubernetes.md.
test-cluster: dev
	$(BIN)/pytest -o addopts= -v --durations=0 tests/kubernetes \
		--kube-context="$(KUBE_CONTEXT)" --image="$(IMAGE)" --host-ip="$(HOST_IP)"

manifests: tools
	k8s/render

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -c constraints.txt -e .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -c constraints.txt -e '.[dev]'
	@touch $@ .venv/.installed
