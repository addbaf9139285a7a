#!/usr/bin/env bash
# Compiles every C++ file of the library for arm64 macOS and x86-64 Windows, with zig's clang and the headers of
# PyTorch's wheels for those systems. Nothing is linked. For Windows zig has MinGW's headers, not Microsoft's.
set -euo pipefail
jobs=$1
out=build/cross
cached() { sed -n "s/^$1:PATH=//p" "$2/CMakeCache.txt"; }

python -m pip install --quiet ziglang
torch_version=$(python -c 'import torch; print(torch.__version__.split("+")[0])')

# The folders that hold these also hold Linux's own headers.
mkdir -p $out/include $out/units
ln -sfn "$(cached VULKAN_HEADERS "$2")"/{vulkan,vk_video} "$(cached SHADERC_HEADERS "$2")/shaderc" $out/include/

rm -f $out/units/*
for folder in csrc/*/; do
  { [ "$folder" = csrc/vulkan/ ] || echo '#include "precompiled.h"'
    find "$PWD/$folder" -name '*.cpp' -printf '#include "%p"\n' | sort; } > "$out/units/$(basename "$folder").cpp"
done

compile_for() {
  local target=$1 platform=$2 bytes_of_long=$3
  local home=$out/$target
  if [ ! -d "$home/$torch_version" ]; then
    python -m pip install --quiet --no-deps --no-compile --only-binary :all: --platform "$platform" \
      --target "$home/$torch_version" "torch==$torch_version"
  fi
  cp -rT "$(python -c 'import sysconfig; print(sysconfig.get_path("include"))')" "$home/python"
  sed -i "s/^#define SIZEOF_LONG .*/#define SIZEOF_LONG $bytes_of_long/" "$home/python/pyconfig.h"
  local torch=$home/$torch_version/torch/include
  # PyTorch's imports from a DLL are written for Microsoft's compiler alone.
  sed -i '/#define C10_BUILD_SHARED_LIBS/d' "$torch/torch/headeronly/macros/cmake_macros.h"
  find $out/units -name '*.cpp' -printf '%f\n' | xargs -P "$jobs" -I {} \
    python -m ziglang c++ -target "$target" -std=c++20 -O0 -g0 -fno-sanitize=undefined -Wall -DNDEBUG \
    -I csrc -isystem $out/include -isystem "$home/python" -isystem "$torch" -isystem "$torch/torch/csrc/api/include" \
    -c $out/units/{} -o "$home/{}.o"
  echo "$target: $(find csrc -name '*.cpp' | wc -l) files compiled"
}

compile_for aarch64-macos macosx_14_0_arm64 8
compile_for x86_64-windows-gnu win_amd64 4
