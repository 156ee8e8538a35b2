PYTHON ?= python3
BIN := .venv/bin
HELM ?= $(firstword $(wildcard .venv/deploy-tools/bin/helm) helm)
DIST ?= dist
PIP := $(BIN)/pip install --quiet --disable-pip-version-check
COMPILE := $(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --no-header --no-annotate

.PHONY: install install-ci demo run test test-agents lint bench proto lock version dist

install: .venv/installed
install-ci: .venv/installed-ci

.venv/installed: pyproject.toml requirements/test.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(PIP) -r requirements/test.txt
	$(PIP) --no-deps --editable .
	touch $@

.venv/installed-ci: .venv/installed requirements/ci.txt
	$(PIP) -r requirements/ci.txt
	touch $@

demo: install
	$(BIN)/dreamd demo

run: install
	$(BIN)/dreamd serve

test: install
	$(BIN)/pytest --numprocesses 3

.venv/agents/ready: tests/agents/package.json | install
	mkdir -p $(@D)
	cp $< $(@D)
	npm install --prefix $(@D) --no-package-lock --no-audit --no-fund
	touch $@

# Real agents, in a network namespace that has only loopback. It needs Linux, and root or user namespaces.
test-agents: install .venv/agents/ready
	unshare --net $$(test $$(id -u) = 0 || echo --map-root-user) \
		env -i PATH="$$PATH:/usr/sbin:/sbin" DREAMD_TEST_AGENTS="$(CURDIR)/.venv/agents" \
		sh -c 'ip link set lo up && exec $(BIN)/pytest tests/agents --timeout 900'

lint: install-ci
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python .ci/version.py
	$(BIN)/buf lint protos
	$(BIN)/buf format --diff --exit-code protos

bench: install-ci
	$(BIN)/python -m tests.benchmarks $(ONLY) $(if $(FOLDER),--folder "$(FOLDER)") $(if $(LOGS),--logs "$(LOGS)")

# An old generator, because generated code refuses runtimes older than itself and frameworks pin protobuf.
.venv/protoc/ready: | install
	$(PYTHON) -m venv .venv/protoc
	.venv/protoc/bin/pip install --quiet --disable-pip-version-check grpcio-tools==1.66.2 protobuf==5.27.2
	touch $@

proto: .venv/protoc/ready
	.venv/protoc/bin/python -m grpc_tools.protoc -I protos --python_out=clients/python --pyi_out=clients/python \
		--grpc_python_out=clients/python dreamd/v1/memory.proto
	$(BIN)/python -m tests.polyglot.recall_definitions

lock:
	$(COMPILE) --all-extras --group test --group ci -o requirements/ci.txt
	$(COMPILE) --group test -c requirements/ci.txt -o requirements/test.txt
	$(COMPILE) --all-extras -c requirements/ci.txt -o requirements/runtime.txt

version:
	$(PYTHON) .ci/version.py --write

clients/typescript/node_modules/.package-lock.json: clients/typescript/package-lock.json
	cd clients/typescript && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error

# The server's wheel is built from its sdist, which shows that the sdist is whole.
dist: clients/typescript/node_modules/.package-lock.json | install-ci
	$(BIN)/python .ci/version.py
	mkdir -p "$(DIST)"
	rm -f "$(DIST)"/dreamd[-_]*.whl "$(DIST)"/dreamd[-_]*gz
	$(BIN)/python -m build --quiet --installer uv --outdir "$(DIST)" .
	$(BIN)/python -m build --quiet --installer uv --outdir "$(DIST)" --wheel clients/python
	out=$$(cd "$(DIST)" && pwd) && cd clients/typescript && rm -rf dist && npm pack --silent --pack-destination "$$out"
	$(HELM) package deploy/helm/dreamd --destination "$(DIST)"
