# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
# Most installed modules are never imported. Python keeps the bytecode of those that are.
INSTALL := pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-gpu test-libraries test-gluon conformance platforms notebooks stress lint bench

demo: .venv/extra-demo
	$(BIN)/python examples/train_digits.py

test: .venv/extra-test
	$(BIN)/pytest -q -n auto

conformance: .venv/extra-test
	$(BIN)/pytest -q -n auto --dist worksteal -m conformance -rx

notebooks: .venv/extra-notebooks
	$(BIN)/jupyter execute --timeout 300 notebooks/*.ipynb

# `make platforms ON="arm64 lowest"` narrows it.
platforms:
	$(PYTHON) tests/platforms/machines.py $(ON)

stress: .venv/extra-test
	$(BIN)/python -m tests.engine.stress

lint: .venv/extra-lint .venv/extra-test
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/python .ci/lint_imports.py
	$(BIN)/python .ci/typecheck.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/extra-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m $(INSTALL) --editable ".[$*]"
	touch $@

# numba-cuda takes the place of a part of numba, so it has an environment of its own. The first run
# uses the simulator. The second compiles every kernel to PTX, and runs it on a GPU if there is one.
test-gpu: .venv-cuda/ready
	NUMBA_ENABLE_CUDASIM=1 .venv-cuda/bin/pytest -q -n auto tests/compiler/gpu
	NUMBA_ENABLE_CUDASIM=0 .venv-cuda/bin/pytest -q -n auto tests/compiler/gpu

.venv-cuda/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m $(INSTALL) --editable ".[cuda]" pytest pytest-timeout pytest-xdist
	touch $@

# Libraries that are built on ONNX Runtime, in an environment without it. It lies in peer/, to compare.
LIBRARIES := tests/serving/libraries
test-libraries: .venv-libraries/ready
	.venv-libraries/bin/pytest -q -n auto -m libraries tests/serving/test_libraries.py

.venv-libraries/ready: pyproject.toml $(LIBRARIES)/libraries.txt $(LIBRARIES)/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m $(INSTALL) --editable ".[onnx]" \
		pytest pytest-timeout pytest-xdist -r $(LIBRARIES)/requirements.txt
	$(@D)/bin/python -m $(INSTALL) --no-deps -r $(LIBRARIES)/libraries.txt
	$(@D)/bin/python -m $(INSTALL) --no-deps --upgrade --target $(@D)/peer onnxruntime
	touch $@

# Libraries that are built on Gluon, under `symbind run`, against the losses that MXNet gave.
GLUON := tests/api/gluon/libraries
test-gluon: .venv-gluon/ready
	.venv-gluon/bin/pytest -q -n auto -m libraries tests/api/gluon/test_libraries.py

.venv-gluon/ready: pyproject.toml $(GLUON)/libraries.txt $(GLUON)/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m $(INSTALL) --editable ".[image]" \
		pytest pytest-timeout pytest-xdist -r $(GLUON)/requirements.txt
	$(@D)/bin/python -m $(INSTALL) --no-deps -r $(GLUON)/libraries.txt
	touch $@

# The peers have environments of their own. `make bench BENCH=training ARGS="--only mlp"` narrows it.
BENCH ?= training inference traffic memory startup sparse gpu
MXNET_PYTHON ?= python3.11
CUDA = $(shell command -v nvidia-smi >/dev/null && echo ,cuda)

bench: .venv-bench/ready .venv-mxnet/tried
	@status=0; for name in $(BENCH); do \
		printf '\n## %s\n\n' $$name; \
		[ $$name = inference -o $$name = traffic ] && mxnet= || mxnet="--mxnet-python .venv-mxnet/bin/python"; \
		.venv-bench/bin/python -m benchmarks.$$name $$mxnet $(ARGS) || status=1; \
	done; exit $$status

.venv-bench/ready: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable ".[onnx$(CUDA)]" -r benchmarks/requirements.txt
	touch $@

# Where MXNet cannot be installed, the tables report it as missing.
.venv-mxnet/tried: benchmarks/requirements-mxnet.txt
	-$(MXNET_PYTHON) -m venv $(@D) && $(@D)/bin/python -m pip install --quiet -r $<
	mkdir -p $(@D) && touch $@
