# `make run` is the main job from C++. `make test` builds and tests everything.
PYTHON ?= python3
export CMAKE_BUILD_PARALLEL_LEVEL ?= $(shell nproc)
ifneq ($(shell command -v ninja),)
export CMAKE_GENERATOR ?= Ninja
endif
# Python caches the bytecode of what the tests import, which is a small part of what pip installs.
unexport PYTHONDONTWRITEBYTECODE
IN_VENV = PATH="$(CURDIR)/.venv/bin:$$PATH" PYTHONPATH="$(CURDIR)/build/test/python"

.PHONY: run test test-slow test-build test-compile sanitize-address sanitize-thread other-targets

run:
	cmake --preset run
	cmake --build --preset run
	build/run/examples/linear

test: test-build
	$(IN_VENV) ctest --preset test
	$(IN_VENV) OMP_NUM_THREADS=1 pytest -m "not slow" --numprocesses 2 --dist worksteal

test-slow: test-build .venv/peers.installed sanitize-address sanitize-thread other-targets
	$(IN_VENV) pytest -m slow
	.ci/serve -m slow
	ctest --preset slow

sanitize-address sanitize-thread other-targets:
	cmake --preset $@
	cmake --build --preset $@
	ctest --preset $@

# The compilers need not wait for torch to download.
test-build: .venv/build.installed
	$(MAKE) --no-print-directory --jobs 2 .venv/test.installed test-compile

test-compile:
	cmake --preset test
	cmake --build --preset test

# Only what the package needs: the package itself comes from the build tree.
.venv/%.installed: pyproject.toml | .venv/bin/pip
	.venv/bin/python cmake/requirements.py $* > .venv/$*.txt
	.venv/bin/pip install --quiet --no-compile --requirement .venv/$*.txt
	touch $@

.venv/bin/pip:
	$(PYTHON) -m venv .venv
