# make               creates the environment in .env/ and builds kiln
# make demo          ranks sentences with MiniLM, which it downloads
# make tensorrt      makes `import tensorrt` give kiln's stand-in, in .env/
# make test          runs every test; those that need a GPU or ../shared are skipped without it
# make test-models   compares downloaded, published models with ONNX Runtime
# make sanitize      runs the host's C++ tests under AddressSanitizer and UBSan, and those of threads under TSan
# make fuzz          fuzzes each reader of files and arguments for FUZZ_SECONDS
# make lint          checks format, lint and types; `make format` repairs what can be
# make bundle        packs tools, module and tests into dist/kiln.tar.xz; SUITES=ir packs only those C++ tests
# make bundle-ffmpeg packs what `kiln video` needs beside it into dist/kiln-ffmpeg.tar.gz
# make wheel         packs the wheels kiln-infer and kiln-tensorrt into dist/

ifneq ($(shell uname -sm),Linux x86_64)
$(error kiln supports only Linux on x86-64)
endif

# .env may be a link to another checkout's environment. Then it is used, but never changed.
ENV_IS_LINK := $(shell test -L .env && echo yes)
ENV := $(if $(ENV_IS_LINK),$(realpath .env),$(CURDIR)/.env)
ENV_STAMP := $(if $(ENV_IS_LINK),,.env/environment.yml)
CONDA = $(or $(shell command -v micromamba || command -v mamba || command -v conda),\
             $(error kiln needs one of micromamba, mamba and conda to create its environment))
SITE_PACKAGES := .env/lib/python3.12/site-packages
BUILD := build/default
JOBS ?= $(shell nproc)
SUITES ?= $(sort $(patsubst tests/%/,%,$(dir $(wildcard tests/*/*_test.cpp))))
BUNDLED = $(SUITES:%=%_tests) c_program example_by_hand example_run_model example_nvinfer_program bench_host_cost \
          bench_call_times
CXX_FILES = $(shell find include src tools integrations python tests examples -name '*.h' -o -name '*.c' \
                         -o -name '*.cpp' -o -name '*.cuh')

export PATH := $(ENV)/bin:$(PATH)
# ccache tells locales apart, and would compile everything again for another.
export LC_ALL := C.UTF-8
unexport LC_CTYPE
export PYTHONPATH := $(CURDIR)/$(BUILD)/python

.PHONY: older-pythons all demo tensorrt test test-models sanitize fuzz lint format bundle bundle-ffmpeg wheel clean
.NOTPARALLEL:

all: $(BUILD)/build.ninja
	ninja -C $(BUILD) -j $(JOBS) product
ifndef ENV_IS_LINK
	@ln -sf ../../$(BUILD)/bin/kiln .env/bin/kiln
	@echo ../../../../$(BUILD)/python > $(SITE_PACKAGES)/kiln.pth
endif

# Of cuBLAS and cuDNN it takes only the headers: the libraries are optional, and 700 MB.
.env/environment.yml: environment.yml
	if [ -d .env/conda-meta ]; then action=update; else action=create; fi; \
	  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$(CONDA)" env $$action -q -p "$(ENV)" -f $<
	"$(CONDA)" create -q -y -p "$(ENV)/nvidia-headers" --no-deps --override-channels -c conda-forge \
	  libcublas-dev=13.1 libcudnn-dev=9.12
	cp scripts/own-libstdcxx.pth $(SITE_PACKAGES)
	cp $< $@

# The wheel also serves these. Their headers build its modules, and the tests run it on them.
.env/pythons/%/bin/python: | $(ENV_STAMP)
	$(if $(ENV_IS_LINK),$(error .env is another checkout's: run `make wheel` there first))
	"$(CONDA)" create -q -y -p "$(ENV)/pythons/$*" --override-channels -c conda-forge python=$* numpy

# The tests load the wheel beside this one's PyTorch, if it is there.
.env/pythons/torch/bin/python: | $(ENV_STAMP)
	"$(CONDA)" create -q -y -p "$(ENV)/pythons/torch" --override-channels -c conda-forge python=3.12 pytorch-cpu

older-pythons: all .env/pythons/3.10/bin/python .env/pythons/3.11/bin/python
	ninja -C $(BUILD) -j $(JOBS) older_python_modules

# Only CMake needs the environment activated, to find the compiler. Activation resolves a link, but ccache's entries
# fit only if the headers are found through it.
CONFIGURE = "$(CONDA)" run -p "$(ENV)" cmake -D CMAKE_PREFIX_PATH="$(CURDIR)/.env" --preset
$(BUILD)/build.ninja: | $(ENV_STAMP)
	$(CONFIGURE) default

tensorrt: all
	$(if $(ENV_IS_LINK),$(error .env is another checkout's: add python/standin to PYTHONPATH instead))
	echo ../../../../python/standin > $(SITE_PACKAGES)/kiln-tensorrt.pth

demo: all
	python examples/rank_sentences.py

test: older-pythons
	ninja -C $(BUILD) -j $(JOBS)
	ctest --preset default -j $(JOBS)
	OMP_WAIT_POLICY=passive python -m pytest -n $(JOBS) --maxprocesses 8 --dist loadgroup

KILN_TORCH_PYTHON ?= $(CURDIR)/.env-torch/bin/python
$(CURDIR)/.env-torch/bin/python:
	CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$(CONDA)" env create -q -p "$(CURDIR)/.env-torch" \
	  -f environment-torch.yml

test-models: all $(KILN_TORCH_PYTHON)
	KILN_TORCH_PYTHON="$(KILN_TORCH_PYTHON)" python -m pytest tests/models

SANITIZED_SUITES ?= ir network compiler runtime builder api
sanitize: | $(ENV_STAMP)
	$(CONFIGURE) sanitize
	ninja -C build/sanitize -j $(JOBS) kiln_onnx kiln_cpu kiln_cuda $(SANITIZED_SUITES:%=%_tests)
	for suite in $(SANITIZED_SUITES); do build/sanitize/bin/$${suite}_tests --gtest_brief=1 || exit; done
	$(CONFIGURE) threads
	ninja -C build/threads -j $(JOBS) kiln_cpu kiln_cuda runtime_tests
	OMP_NUM_THREADS=1 build/threads/bin/runtime_tests --gtest_brief=1 --gtest_filter='*Threads*'

FUZZERS ?= onnx engine text caches arrays arguments
FUZZ_SECONDS ?= 900
fuzz: all
	"$(CONDA)" run -p "$(ENV)" cmake -S tests/fuzz -B build/fuzz -G Ninja -D CMAKE_CXX_COMPILER=clang++-22 \
	  -D CMAKE_CXX_FLAGS=
	ninja -C build/fuzz -j $(JOBS)
	python tests/fuzz/seeds.py build/fuzz/inputs
	cd build/fuzz && for name in $(FUZZERS); do \
	  ./$${name}_fuzzer inputs/$$name -max_total_time=$(FUZZ_SECONDS) -max_len=8192 -timeout=60 \
	    -close_fd_mask=3 -rss_limit_mb=4096 -malloc_limit_mb=2048 || exit; done

lint: all
	@clang-format --dry-run --Werror $(CXX_FILES)
	ruff format --check
	ruff check
	mypy
	ninja -C $(BUILD) -j $(JOBS)
	python scripts/tidy.py $(BUILD)

format: | $(ENV_STAMP)
	@clang-format -i $(CXX_FILES)
	ruff check --fix-only
	ruff format

$(BUILD)/data/minilm-skeleton.onnx: tests/python/minilm.py | $(BUILD)/build.ninja
	python $< $@

bundle: all $(BUILD)/data/minilm-skeleton.onnx
	ninja -C $(BUILD) -j $(JOBS) $(BUNDLED)
	python scripts/bundle.py $(BUILD) dist/kiln.tar.xz $(BUNDLED)

bundle-ffmpeg: all
	python scripts/bundle_ffmpeg.py $(BUILD) dist/kiln-ffmpeg.tar.gz

wheel: older-pythons
	python scripts/wheels.py $(BUILD) dist

clean:
	rm -rf build dist
