#!/usr/bin/env bash
# The C++ tests and some Python tests under AddressSanitizer and UBSan, then the C++ tests under
# ThreadSanitizer. Run it through `make sanitize`, which passes the configure command.
set -euo pipefail
read -ra configure <<<"$1"
jobs=$2

build() {
  "${configure[@]}" -B "build/$1" -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="$2 -fno-sanitize-recover=all"
  cmake --build "build/$1" --parallel "$jobs" --target "${@:3}"
}

# The sanitizers intercept dlopen, which then ignores the run path that leads to the environment's loader.
run() {
  LD_LIBRARY_PATH=$(python -c 'import sys; print(sys.prefix)')/lib env "$@"
}

build address -fsanitize=address,undefined vulkan_tests _C
export ASAN_OPTIONS=detect_leaks=0 # Python and the drivers keep their memory until exit
run build/address/vulkan_tests --gtest_brief=1

# A copy of the package, so that the checkout keeps its ordinary library.
site=build/address/site
mkdir -p $site
cp -r torch_vk $site
cmake --install build/address --prefix $site
runtime="$(c++ -print-file-name=libasan.so) $(run ldd $site/torch_vk/_C*.so | awk '/libstdc\+\+/ {print $3}')"
checked() { run LD_PRELOAD="$runtime" PYTHONPATH="$PWD/$site" pytest -n "$jobs" "$@"; }
checked -m 'core and not slow and not once'
# These hold memory beyond one call.
checked -m 'not core and not slow and not once' tests/compile tests/runtime/test_graphs.py tests/ops/test_sparse.py

build thread -fsanitize=thread vulkan_tests
# The driver is not instrumented, so its own synchronisation is invisible.
run TSAN_OPTIONS=ignore_noninstrumented_modules=1 build/thread/vulkan_tests --gtest_brief=1
