# Every target sets up what it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
SOURCES := pyproject.toml setup.py $(wildcard native/* tvmfront/include/*)

.PHONY: demo check test lint bench bench-programs bench-more bench-models bench-tuning bench-numpy docs fuzz wheel clean

demo: .venv/has-demo
	$(BIN)/python examples/demo.py

check: lint
	$(BIN)/python -m pytest -n auto --quick

test: lint
	$(BIN)/python -m pytest -n auto

lint: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/has-docs
	$(BIN)/sphinx-build --quiet --fresh-env --conf-dir docs . build/docs
	@echo Open build/docs/index.html

TUNE ?= 60
bench: .venv/has-bench
	PYTHONPATH=benchmarks:examples $(BIN)/python -m suite --tune $(TUNE)

PROGRAMS ?= --programs
bench-programs: .venv/has-bench
	PYTHONPATH=benchmarks:examples $(BIN)/python -m suite $(PROGRAMS) --rounds 3

bench-more: .venv/has-bench
	PYTHONPATH=benchmarks:examples $(BIN)/python -m suite --growth
	$(BIN)/python benchmarks/automatic.py
	$(BIN)/python benchmarks/ranking.py
	$(BIN)/python benchmarks/opencl.py
	$(BIN)/python benchmarks/builds.py
	$(BIN)/python benchmarks/growth.py
	$(BIN)/python benchmarks/linking.py
	$(BIN)/python benchmarks/export.py
	$(BIN)/python benchmarks/tiles.py
	$(BIN)/python benchmarks/gpu_kernels.py

bench-models: .venv/has-bench
	$(BIN)/python benchmarks/onnx_nodes.py
	$(BIN)/python benchmarks/onnx_models.py
	$(BIN)/python benchmarks/layers.py
	$(BIN)/python benchmarks/torch_compile.py
	$(BIN)/python benchmarks/jax_calls.py

bench-tuning: .venv/has-bench
	$(BIN)/python benchmarks/tuning.py metaschedule
	$(BIN)/python benchmarks/tuning.py searches

NPBENCH ?= ../npbench
bench-numpy: .venv/has-bench
	$(BIN)/python benchmarks/npbench.py $(NPBENCH) --ports
	$(BIN)/python benchmarks/library.py

CASES ?= 20000
DEVICE ?= cpu
MODE ?= directives
fuzz: .venv/has-test
	cd tests && ../$(BIN)/python -m fuzz --cases $(CASES) --device $(DEVICE) --mode $(MODE)

# Zig links against an old glibc, so the wheel needs no container to be manylinux.
ARCH := $(shell uname -m)
ZIG := python-zig cc --target=$(ARCH)-linux-gnu.2.28
wheel: export PATH := $(CURDIR)/build/release/bin:$(PATH)
wheel:
	rm -rf build/release
	$(PYTHON) -m venv build/release
	build/release/bin/pip install --quiet auditwheel build patchelf 'ziglang>=0.17,<0.18'
	CC='$(ZIG)' LDSHARED='$(ZIG) -shared -s' pyproject-build --outdir build/release/dist
	build/release/bin/auditwheel repair --plat manylinux_2_28_$(ARCH) --only-plat -w dist build/release/dist/*.whl
	cp build/release/dist/*.tar.gz dist

clean:
	rm -rf .venv build dist *.egg-info tvmfront/*.so

$(BIN)/python:
	$(PYTHON) -m venv .venv

.PRECIOUS: .venv/has-%
.venv/has-%: $(SOURCES) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
