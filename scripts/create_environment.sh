#!/usr/bin/env bash
# Creates a Python environment with PyTorch, shaderc and Vulkan: from conda-forge if a conda client
# is on PATH, and otherwise from the system's packages and PyPI.
set -euo pipefail
prefix=$1

from_conda() {
  "$1" env create --yes --prefix "$prefix" --file environment.yml
  # Unless the environment is activated, its loader looks for drivers and layers only here.
  mkdir -p "$prefix/etc/vulkan"
  ln -sfn ../../share/vulkan/icd.d ../../share/vulkan/explicit_layer.d "$prefix/etc/vulkan/"
}

from_system() {
  if command -v brew >/dev/null; then
    brew install shaderc vulkan-headers vulkan-loader vulkan-validationlayers molten-vk googletest
  else
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -qq --yes g++ python3-dev python3-venv libdrm-dev libshaderc-dev libvulkan-dev \
      mesa-vulkan-drivers vulkan-validationlayers libgtest-dev
  fi
  python3 -m venv "$prefix"
  "$prefix/bin/python" -m pip install --quiet 'torch>=2.11,<2.17' cmake ninja
}

if client=$(command -v micromamba || command -v mamba || command -v conda); then
  from_conda "$client"
else
  from_system
fi
