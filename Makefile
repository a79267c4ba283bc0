PYTHON ?= python3
VENV ?= .venv
CMAKE_FLAGS ?=
PYTHONS ?= 3.11 3.12 3.13 3.14
PYTEST_FLAGS ?= -n 3
export PATH := $(abspath $(VENV))/bin:$(PATH)

COMMA = ,
NATIVE_FILES = $(shell git ls-files '*.c' '*.cpp' '*.h' '*.hpp')

.PHONY: demo test lint format native wheel test-install test-newest sanitize mutants fuzz bench soak clean

demo: native
	rm -rf build/demo
	hrrstream capture -o build/demo --sink arrow -- hrrstream demo --slow
	hrrstream info build/demo
	hrrstream summary build/demo
	hrrstream diagnose build/demo

test: native $(VENV)/.test
	pytest $(PYTEST_FLAGS) --ignore tests/project/test_install.py

# These compile the project for each Python in HRRSTREAM_TEST_PYTHONS.
test-install: $(VENV)/.test
	pytest tests/project/test_install.py

lint: $(VENV)/.test $(VENV)/.lint
	ruff check .
	ruff format --check .
	mypy
	clang-format --dry-run --Werror $(NATIVE_FILES)

format: native $(VENV)/.lint
	ruff check --fix-only .
	ruff format .
	clang-format -i $(NATIVE_FILES)
	python docs/write_commands.py

wheel: $(VENV)/.wheel
	.ci/wheels $(PYTHONS)

# What runs inside a job, on the newest Python's wheel. Outside the checkout, the source tree cannot
# stand in for that. PyTorch is too large to install twice, so its tests may skip here.
NEWEST = $(lastword $(PYTHONS))
test-newest: $(VENV)/.wheel
	.ci/wheels $(NEWEST)
	build/wheels/python$(NEWEST)/bin/python -m venv --clear --without-pip build/newest
	pip --python build/newest/bin/python install -q --group in-job --only-binary hrrstream \
		dist/hrrstream-*-cp$(subst .,,$(NEWEST))-*.whl
	cd build/newest && CI= bin/pytest $(PYTEST_FLAGS) ../../tests/producer ../../tests/injected

# $(call cpp_only,DIRECTORY,FLAGS) configures a build that needs no Python.
cpp_only = cmake -S native_ring -B $(1) -G Ninja --log-level=WARNING -DHRRS_PYTHON=OFF \
	-DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS=-O1 $(2) $(CMAKE_FLAGS)

sanitize: sanitize-thread sanitize-address,undefined

sanitize-%: $(VENV)/.installed
	$(call cpp_only,build/$*,-DHRRS_TESTS=ON -DHRRS_SANITIZE=$*)
	cmake --build build/$* --target ring_tests
	ctest --test-dir build/$* --output-on-failure -j2

mutants: $(VENV)/.installed
	python native_ring/tests/mutants.py

FUZZ_SECONDS ?= 60
fuzz: $(VENV)/.installed
	CC=clang CXX=clang++ $(call cpp_only,build/fuzz,-DHRRS_FUZZ=ON -DHRRS_SANITIZE='address$(COMMA)undefined')
	cmake --build build/fuzz --target fuzz_ring fuzz_frame fuzz_import
	cd build/fuzz && for target in fuzz_ring fuzz_frame fuzz_import; do \
		mkdir -p $$target.corpus && tests/$$target -max_total_time=$(FUZZ_SECONDS) $$target.corpus || exit; \
	done

bench: native $(VENV)/.test
	python -m bench $(TOPICS)

soak: native
	python -m bench.soak

# Builds into the source tree, so that a change to one file costs one compile.
native: $(VENV)/.installed
	cmake -S native_ring -B build/native -G Ninja --log-level=WARNING \
		-DPython_EXECUTABLE=$(abspath $(VENV))/bin/python $(CMAKE_FLAGS)
	cmake --build build/native -j $(shell nproc)
	cmake --install build/native --prefix .
	python -m compileall -q hrrstream sinks

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	pip install -q 'pip>=25.1'
	pip install -q --group build
	pip install -q --no-build-isolation -e . -Ceditable.mode=inplace -Cwheel.cmake=false
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.torch $(VENV)/.wheel: $(VENV)/.%: $(VENV)/.installed
	pip install -q --group $*
	touch $@

# Triton's wheel is the one package that has the headers of HIP 7 and rocprofiler-sdk 1.x.
build/rocm-headers: | $(VENV)/.installed
	rm -rf $@ $@.wheel
	pip download -q --no-deps -d $@.wheel triton==3.9.0
	unzip -q $@.wheel/*.whl 'triton/backends/amd/include/*' -d $@.wheel
	mv $@.wheel/triton/backends/amd/include $@ && rm -r $@.wheel

clean:
	rm -rf build hrrstream/*.so hrrstream/include hrrstream/lib
