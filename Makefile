# Each target first installs whatever it needs and the machine lacks. See docs/contributing.md.

export PIPPIN_CACHE ?= $(HOME)/.cache/pippin
# Without cached bytecode, each import of a judge such as PyTorch takes several times as long.
unexport PYTHONDONTWRITEBYTECODE
CMAKE_FLAGS ?=
TEST_JOBS ?= 2

VENV := $(PIPPIN_CACHE)/venv/bin
PYTEST := OMP_NUM_THREADS=1 $(VENV)/pytest -q -n $(TEST_JOBS) --dist loadfile
ZOO := $(PIPPIN_CACHE)/zoo/complete
sources = $(wildcard $(shell git ls-files --cached --others --exclude-standard $(1)))
CXX_SOURCES = $(call sources,'*.cc' '*.c' '*.h')

.PHONY: pippin demo wheel test lint format check-all clean all configure venv
.NOTPARALLEL:

pippin:
	@tools/install-packages.sh build
	@test -f build/build.ninja || cmake --preset release -DPIPPIN_BUILD_TESTS=OFF $(CMAKE_FLAGS)
	cmake --build build --target pippin

demo: pippin
	@examples/demo.sh build/pippin build/demo

wheel: venv
	@tools/install-packages.sh build
	CMAKE_FLAGS='$(CMAKE_FLAGS)' tools/make-wheel.sh dist

test: all $(ZOO)
	ctest --preset release -j $(TEST_JOBS)
	$(PYTEST)

lint: all
	@tools/install-packages.sh lint
	$(VENV)/ruff check
	$(VENV)/ruff format --check
	$(VENV)/mypy --cache-dir $(PIPPIN_CACHE)/mypy $(call sources,'*.py' '*.pyi' ':!tests')
	shellcheck .ci/run $(call sources,'*.sh')
	@echo clang-format; tools/llvm.sh clang-format --dry-run --Werror $(CXX_SOURCES)
	$(VENV)/python tools/tidy.py

format: venv
	@tools/install-packages.sh lint
	@tools/llvm.sh clang-format -i $(CXX_SOURCES)
	$(VENV)/ruff format

check-all: test
	$(PYTEST) -m slow
	for preset in asan tsan; do \
	  cmake --preset $$preset && cmake --build build-$$preset && ctest --preset $$preset || exit; \
	done

clean:
	rm -rf build build-*

all: configure
	cmake --build build

configure: venv
	@tools/install-packages.sh build test
	cmake --preset release -DPIPPIN_BUILD_TESTS=ON -DPIPPIN_BUILD_PYTHON=ON \
	  -DPython_EXECUTABLE=$(VENV)/python $(CMAKE_FLAGS)

venv:
	@tools/install-packages.sh python
	@tools/make-venv.sh

$(ZOO): | venv
	$(VENV)/python tools/make_zoo.py $(@D)
	@touch $@
