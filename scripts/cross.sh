#!/usr/bin/env bash
# Compiles every C++ file of the library for arm64 macOS and x86-64 Windows, with zig's clang and the headers of
# PyTorch's wheels for those systems. Nothing is linked, but Windows's wheels must export all that is called. For
# Windows zig has MinGW's headers, not Microsoft's.
set -euo pipefail
jobs=$1
out=build/cross
cached() { sed -n "s/^$1:PATH=//p" "$2/CMakeCache.txt"; }

python -m pip install --quiet ziglang

# The folders that hold these also hold Linux's own headers.
mkdir -p $out/include $out/units
ln -sfn "$(cached VULKAN_HEADERS "$2")"/{vulkan,vk_video} "$(cached SHADERC_HEADERS "$2")/shaderc" $out/include/

rm -f $out/units/*
for folder in csrc/*/; do
  { [ "$folder" = csrc/vulkan/ ] || echo '#include "precompiled.h"'
    find "$PWD/$folder" -name '*.cpp' -printf '#include "%p"\n' | sort; } > "$out/units/$(basename "$folder").cpp"
done

compile_for() {
  local target=$1 home=$2 bytes_of_long=$3
  local torch=$home/torch/include
  cp -rT "$(python -c 'import sysconfig; print(sysconfig.get_path("include"))')" "$home/python"
  sed -i "s/^#define SIZEOF_LONG .*/#define SIZEOF_LONG $bytes_of_long/" "$home/python/pyconfig.h"
  # PyTorch's imports from a DLL are written for Microsoft's compiler alone.
  sed -i '/#define C10_BUILD_SHARED_LIBS/d' "$torch/torch/headeronly/macros/cmake_macros.h"
  find $out/units -name '*.cpp' -printf '%f\n' | xargs -P "$jobs" -I {} \
    python -m ziglang c++ -target "$target" -std=c++20 -O0 -g0 -fno-sanitize=undefined -Wall -DNDEBUG \
    -I csrc -isystem $out/include -isystem "$home/python" -isystem "$torch" -isystem "$torch/torch/csrc/api/include" \
    -isystem "$torch/kineto" -c $out/units/{} -o "$home/{}.o"
  echo "$home: $(find csrc -name '*.cpp' | wc -l) files compiled"
}

python scripts/fetch_torch.py $out/windows --platform win_amd64 --ends
for home in "$out"/windows/*; do
  compile_for x86_64-windows-gnu "$home" 4
  python scripts/windows_exports.py "$home"
done

installed=$(python -c 'import torch; print(*torch.__version__.split(".")[:2], sep=".")')
python scripts/fetch_torch.py $out/macos "$installed" --platform macosx_14_0_arm64
compile_for aarch64-macos "$out/macos/$installed" 8
