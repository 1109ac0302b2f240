# `make run` is the main job from C++. `make test` builds and tests everything.
PYTHON ?= python3
export CMAKE_BUILD_PARALLEL_LEVEL ?= $(shell nproc)
IN_VENV = PATH="$(CURDIR)/.venv/bin:$$PATH" PYTHONPATH="$(CURDIR)/build/test/python"

.PHONY: run test test-slow test-build

run:
	cmake --preset run
	cmake --build --preset run
	build/run/examples/linear

test: test-build
	$(IN_VENV) ctest --preset test
	$(IN_VENV) pytest -m "not slow"

test-slow: test-build
	.venv/bin/python cmake/requirements.py peers > .venv/peers.txt
	.venv/bin/pip install --quiet --requirement .venv/peers.txt
	$(IN_VENV) pytest -m slow
	ctest --preset slow
	cmake --preset other-targets
	cmake --build --preset other-targets
	ctest --preset other-targets

test-build: .venv/installed
	cmake --preset test
	cmake --build --preset test

# Only what the package needs: the package itself comes from the build tree.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/python cmake/requirements.py test > .venv/requirements.txt
	.venv/bin/pip install --quiet --requirement .venv/requirements.txt
	touch $@
