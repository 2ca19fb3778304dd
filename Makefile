# `make demo` and `make test` do all their own set-up on Debian 12, Ubuntu 24.04 and later.

PYTHON ?= python3
BUILD ?= build
VENV ?= .venv
CMAKE_FLAGS ?=
FUZZ_SECONDS ?= 1200
# OFF compiles each file on its own, which is slower from nothing and quicker after a small edit.
UNITY ?= ON
# From CMakePresets.json. `release` has the flags that are shipped; give it a BUILD folder of its own.
PRESET ?= dev

BUILD_PACKAGES := g++ cmake ninja-build ccache python3-dev python3-venv libfmt-dev libprotozero-dev libhwy-dev \
  libflatbuffers-dev flatbuffers-compiler libxxhash-dev libcli11-dev nlohmann-json3-dev libgtest-dev \
  libminizip-dev libjpeg-dev libpng-dev libwebp-dev libtiff-dev libstb-dev ffmpeg pkgconf
LINT_PACKAGES := clang-format-19 clang-tidy-19
RUST_PACKAGES := cargo rust-clippy rustfmt
DEB_PACKAGES := dpkg-dev file
ARM_PACKAGES := g++-11-aarch64-linux-gnu qemu-user
ARM_SYSROOT := $(abspath $(BUILD))-arm/sysroot
# QEMU is slow, so `test-arm` runs one in so many cases of the kernel suite. 1 runs them all.
ARM_SHARE ?= 11

BIN := $(abspath $(VENV))/bin
CXX_FILES = $(shell find include src python tests examples bench -name '*.h' -o -name '*.c' -o -name '*.cpp' -o -name '*.cuh')
CRATES := rust examples/languages/rust
GENERATOR := --preset $(PRESET) -DCMAKE_UNITY_BUILD=$(UNITY)
JOBS := $(shell nproc)
export PYTHONPATH := $(abspath $(BUILD))/python
# Where Tiercel looks for NVIDIA's wheels.
export VIRTUAL_ENV := $(abspath $(VENV))
export CARGO_TARGET_DIR := $(abspath $(BUILD))/cargo
export TIERCEL_LIB_DIR := $(abspath $(BUILD))/lib
# Lets the CPU-only build reuse the main one's objects.
export CCACHE_BASEDIR ?= $(CURDIR)

ARM_SUITES := core ir onnx passes plan cpu engine
# The Cortex-A76 is the nearest to Orin's cores that QEMU 7 has.
ON_ARM = qemu-aarch64 -cpu cortex-a76 -L $(ARM_SYSROOT) $(BUILD)-arm/bin

define with_nvrtc
[ -d $(BUILD)/nvrtc-$(1) ] || $(BIN)/pip install -q --target $(BUILD)/nvrtc-$(1) 'nvidia-cuda-nvrtc-cu12==$(1).*'
TIERCEL_NVRTC=$(abspath $(BUILD))/nvrtc-$(1)/nvidia/cuda_nvrtc/lib/libnvrtc.so.12 \
  $(BUILD)/bin/backends_tests --gtest_brief=1 --gtest_filter='$(2)'
endef

.NOTPARALLEL:
.PHONY: all demo check gpu-check test test-sanitize test-kernels test-cpu-only test-arm test-cuda12 test-install test-ray test-doors fuzz lint format wheel deb packages lint-packages rust-packages deb-packages configure clean

all: configure
	cmake --build $(BUILD) -j $(JOBS) --target tiercel_command tiercel_python

demo: all
ifdef MODEL
	$(BUILD)/bin/tiercel build "$(MODEL)" -o $(BUILD)/model.engine $(FLAGS)
	$(BUILD)/bin/tiercel bench $(BUILD)/model.engine
else
	$(BIN)/python examples/match_corners/demo.py $(BUILD)/demo
endif

check: configure rust-packages deb-packages
	cmake --build $(BUILD) -j $(JOBS)
	ctest --test-dir $(BUILD) --output-on-failure -j $(JOBS) & cpp=$$!; \
	  $(BIN)/python -m pytest -q -rs -n $(JOBS) -m "not install and not ray and not doors"; python=$$?; wait $$cpp && exit $$python

# Everything that needs a GPU. PARTS=kernels,latency chooses among the script's parts.
gpu-check: configure
	cmake --build $(BUILD) -j $(JOBS) --target tiercel_command tiercel_python backends_tests cuda_tests engine_tests
	$(BIN)/python scripts/gpu_check.py $(BUILD) $(if $(PARTS),--parts $(PARTS))

test: check lint test-cpu-only

# ThreadSanitizer needs addresses that recent kernels hand out only without randomisation.
test-sanitize: packages
	for sanitizer in thread address; do \
	  cmake -S . -B $(BUILD)-$$sanitizer $(GENERATOR) -DTIERCEL_CUDA=OFF -DTIERCEL_PYTHON=OFF \
	    -DCMAKE_CXX_FLAGS="-fsanitize=$$sanitizer -g1 -fno-omit-frame-pointer" $(CMAKE_FLAGS) && \
	  cmake --build $(BUILD)-$$sanitizer -j $(JOBS) --target engine_tests && \
	  TIERCEL_REQUIRE= TSAN_OPTIONS=halt_on_error=1 ASAN_OPTIONS=allocator_may_return_null=1 \
	    setarch -R $(BUILD)-$$sanitizer/bin/engine_tests || exit; \
	done

test-cpu-only: $(VENV)/ready
	cmake -S . -B $(BUILD)-cpu-only $(GENERATOR) -DTIERCEL_CUDA=OFF -DTIERCEL_PYTHON=OFF -DTIERCEL_TESTS=OFF $(CMAKE_FLAGS)
	cmake --build $(BUILD)-cpu-only -j $(JOBS)
	$(BUILD)-cpu-only/bin/tiercel doctor | grep "for the CPU alone"

# One build shows both that aarch64 works and that GCC 11, which JetPack 6 has, compiles everything.
# The tests of a process's exit start their own program again, which qemu-user cannot do.
test-arm: $(ARM_SYSROOT)/ready
	cmake -S . -B $(BUILD)-arm $(GENERATOR) --toolchain $(CURDIR)/cmake/Aarch64.cmake -DCMAKE_SYSROOT=$(ARM_SYSROOT) \
	  -DCMAKE_CXX_FLAGS_RELEASE=-O0 -DTIERCEL_PYTHON=OFF $(CMAKE_FLAGS)
	cmake --build $(BUILD)-arm -j $(JOBS) --target tiercel_command $(ARM_SUITES:%=%_tests) backends_tests
	for suite in $(ARM_SUITES); do TIERCEL_REQUIRE= $(ON_ARM)/$${suite}_tests --gtest_brief=1 --gtest_filter='-Exit*' || exit; done
	GTEST_TOTAL_SHARDS=$(ARM_SHARE) GTEST_SHARD_INDEX=0 $(ON_ARM)/backends_tests --gtest_brief=1 --gtest_filter='Cpu/*'
	$(ON_ARM)/tiercel doctor --self-test

$(ARM_SYSROOT)/ready: | packages
	@scripts/install-packages $(ARM_PACKAGES)
	scripts/arm-sysroot $(ARM_SYSROOT) libc6-dev $(filter lib%-dev nlohmann%,$(BUILD_PACKAGES))
	touch $@

# Compiles a share of the kernels with the first and the last NVRTC of CUDA 12, for the architectures that each knows.
test-cuda12: configure
	cmake --build $(BUILD) -j $(JOBS) --target backends_tests
	$(call with_nvrtc,12.2,*CompiledForSm??In*)
	$(call with_nvrtc,12.9,*CompiledForSm*-*Sm110*)

# The kernel suite alone. The variable compiles every tactic of every case, where a bare `ctest` takes a share of them.
test-kernels: configure
	cmake --build $(BUILD) -j $(JOBS) --target backends_tests
	TIERCEL_EVERY_KERNEL=1 ctest --test-dir $(BUILD) --output-on-failure -j $(JOBS) -R backends

# Builds the project twice more, so it is not part of `make test`.
test-install: wheel
	$(BIN)/python -m pytest -q -m install

# Ray is large and slow to start, so this is not part of `make test` either. It has its own environment because
# tritonclient needs an older ml_dtypes than ONNX's node tests do.
test-ray: all
	$(PYTHON) -m venv $(BUILD)/ray-venv
	$(BUILD)/ray-venv/bin/pip install -q onnx pytest psutil "ray[data,serve]" "tritonclient[http]"
	$(BUILD)/ray-venv/bin/python -m pytest -q -m ray tests/python/test_ray_cluster.py

# PyTorch is large too. RapidOCR's own list of needs has the OpenCV that wants a display.
test-doors: all
	$(PYTHON) -m venv $(BUILD)/doors-venv
	$(BUILD)/doors-venv/bin/pip install -q pytest pytest-xdist torch onnx onnxscript onnxruntime magika \
	  opencv-python-headless pillow pyclipper pyyaml shapely six tqdm
	$(BUILD)/doors-venv/bin/pip install -q --no-deps rapidocr-onnxruntime
	$(BUILD)/doors-venv/bin/python -m pytest -q -rs -n $(JOBS) tests/python/test_torch.py tests/python/test_published_packages.py

fuzz: all
	@scripts/install-packages clang-19 libclang-rt-19-dev llvm-19
	cmake -S tests/fuzz -B $(BUILD)/fuzz -G Ninja -DCMAKE_CXX_COMPILER=clang++-19 -DTIERCEL_BUILD=$(abspath $(BUILD))
	cmake --build $(BUILD)/fuzz -j $(JOBS)
	$(BIN)/python tests/fuzz/seeds.py $(BUILD)/fuzz
	cd $(BUILD)/fuzz && for reader in npy engine onnx; do ASAN_OPTIONS=allocator_may_return_null=1 \
	  ./$${reader}_fuzzer $$reader -max_total_time=$(FUZZ_SECONDS) -timeout=120 -rss_limit_mb=4096 || exit; done

lint: lint-packages rust-packages configure
	@clang-format-19 --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff format --check -q .
	$(BIN)/ruff check -q .
	cmake --build $(BUILD) -j $(JOBS)
	$(BIN)/mypy $(BUILD)/python/tiercel bench examples scripts
	for crate in $(CRATES); do (cd $$crate && cargo fmt --check && cargo clippy -q --offline --all-targets -- -D warnings) || exit; done
	$(BIN)/python scripts/tidy.py $(BUILD)

format: lint-packages rust-packages $(VENV)/ready
	clang-format-19 -i $(CXX_FILES)
	$(BIN)/ruff format -q .
	$(BIN)/ruff check -q --fix .
	for crate in $(CRATES); do (cd $$crate && cargo fmt) || exit; done

# The repaired wheel carries the libraries that it needs.
wheel: all
	rm -rf $(BUILD)/plain-wheel
	$(BIN)/pip install -q auditwheel patchelf
	env -u PYTHONPATH $(BIN)/pip wheel --no-deps -w $(BUILD)/plain-wheel .
	PATH="$(BIN):$$PATH" auditwheel repair --strip -w dist $(BUILD)/plain-wheel/*.whl

deb: $(VENV)/ready deb-packages
	cmake -S . -B $(BUILD)-deb --preset release -DCMAKE_INSTALL_PREFIX=/usr -DPython_EXECUTABLE=$(BIN)/python \
	  -DTIERCEL_PYTHON=OFF -DTIERCEL_TESTS=OFF $(CMAKE_FLAGS)
	cmake --build $(BUILD)-deb -j $(JOBS) --target package
	mkdir -p dist && cp $(BUILD)-deb/*.deb dist

packages:
	@scripts/install-packages $(BUILD_PACKAGES)

# A toolchain from rustup will do.
rust-packages:
	@(cargo clippy --version && cargo fmt --version) >/dev/null 2>&1 || scripts/install-packages $(RUST_PACKAGES)

deb-packages:
	@scripts/install-packages $(DEB_PACKAGES)

lint-packages:
	@scripts/install-packages $(LINT_PACKAGES)

$(VENV)/ready: requirements-dev.txt | packages
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -r requirements-dev.txt $$($(BIN)/python scripts/cuda_wheels.py)
	touch $@

configure: $(VENV)/ready
	cmake -S . -B $(BUILD) $(GENERATOR) -DPython_EXECUTABLE=$(BIN)/python -DTIERCEL_PYTHON=ON $(CMAKE_FLAGS)

clean:
	rm -rf $(BUILD) $(BUILD)-cpu-only $(BUILD)-arm $(BUILD)-thread $(BUILD)-address $(BUILD)-deb dist
