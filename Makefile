PYTHON ?= python3
VENV ?= .venv
CMAKE_FLAGS ?=
PYTEST_FLAGS ?= -n 3
export PATH := $(abspath $(VENV))/bin:$(PATH)

NATIVE_FILES = $(shell git ls-files '*.c' '*.cpp' '*.h' '*.hpp')

.PHONY: demo test lint format native clean

demo: native
	rm -rf build/demo
	hrrstream capture -o build/demo --sink arrow -- hrrstream demo
	hrrstream info build/demo
	hrrstream summary build/demo

test: native $(VENV)/.test
	pytest $(PYTEST_FLAGS)

lint: $(VENV)/.test $(VENV)/.lint
	ruff check .
	ruff format --check .
	mypy
	clang-format --dry-run --Werror $(NATIVE_FILES)

format: $(VENV)/.lint
	ruff check --fix-only .
	ruff format .
	clang-format -i $(NATIVE_FILES)

# Builds into the source tree, so that a change to one file costs one compile.
native: $(VENV)/.installed
	cmake -S native_ring -B build/native -G Ninja --log-level=WARNING \
		-DPython_EXECUTABLE=$(abspath $(VENV))/bin/python $(CMAKE_FLAGS)
	cmake --build build/native
	cmake --install build/native --prefix .

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	pip install -q 'pip>=25.1'
	pip install -q --group build
	pip install -q --no-build-isolation -e . -Ceditable.mode=inplace -Cwheel.cmake=false
	touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: $(VENV)/.installed
	pip install -q --group $*
	touch $@

clean:
	rm -rf build hrrstream/*.so hrrstream/include hrrstream/lib
