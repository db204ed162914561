# The entry points. Each installs what it lacks, and leaves the command in build/bin/shoal.
PYTHON := .venv/bin/python
SOURCES = $(shell git ls-files --cached --others --exclude-standard '*.cc' '*.c' '*.h' '*.cu' '*.cuh')

.PHONY: demo test sanitize bench lint format build configure clean

demo: build
	build/bin/shoal run examples/tensor_parallel_mlp.hlo -n 4

test: build .venv/has-torch
	tools/install-packages test
	ctest --test-dir build --output-on-failure --no-tests=error
	$(PYTHON) -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

sanitize: configure
	for preset in tsan asan; do \
	  cmake --preset $$preset && cmake --build build/$$preset --parallel $$(nproc) --target comm_test && \
	  build/$$preset/tests/comm_test --gtest_brief=1 --gtest_filter='OneHost*:Staged*:Stress*' || exit; \
	done

bench: build .venv/has-torch
	tools/install-packages bench
	$(PYTHON) benchmarks/run_all.py $(BENCH_FLAGS)

lint: build .venv/has-torch
	tools/install-packages lint
	clang-format-19 --dry-run --Werror $(SOURCES)
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m ruff check
	$(PYTHON) -m mypy
	$(PYTHON) tools/tidy.py build

format: .venv/installed
	tools/install-packages lint
	clang-format-19 -i $(SOURCES)
	$(PYTHON) -m ruff format

build: configure
	cmake --build build --parallel $$(nproc)

configure: build/build.ninja

# The compiler takes XLA's FFI headers from the jaxlib in .venv.
build/build.ninja: apt-packages.txt CMakePresets.json | .venv/installed
	tools/install-packages
	cmake --preset release
	touch $@

.venv/installed: requirements.txt requirements-cuda.txt
	tools/install-packages
	@echo "Installing Python packages into .venv"
	test -x $(PYTHON) || python3 -m venv .venv
	$(PYTHON) -m pip install --quiet --disable-pip-version-check -r requirements.txt \
	  $(if $(shell command -v nvcc || ls /usr/local/cuda/bin/nvcc 2>/dev/null),-r requirements-cuda.txt)
	cd .venv/lib/python3*/site-packages && echo ../../../../build/python >shoal.pth
	touch $@

# PyPI's build of PyTorch brings CUDA's libraries, which uv unpacks several times faster than pip.
.venv/has-torch: requirements-torch.txt | .venv/installed
	@echo "Installing PyTorch into .venv (6 GB; with UV_TORCH_BACKEND=cpu, its build for CPUs)"
	$(PYTHON) -m uv pip install --quiet --python $(PYTHON) -r requirements-torch.txt
	touch $@

clean:
	rm -rf build
