#!/usr/bin/env bash
# Installs the wheel, and then the repository, into fresh environments with PyTorch from PyPI, and
# trains a few steps in each. The source build finds shaderc and Vulkan through this environment.
set -euo pipefail
repository=$PWD
tools=$(python -c 'import sys; print(sys.prefix)')
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

try() {
  python -m venv --clear fresh
  CMAKE_PREFIX_PATH=$tools fresh/bin/python -m pip install --quiet "$1" gymnasium tqdm
  TORCH_VK_FALLBACK=error fresh/bin/python "$repository/examples/c51_cartpole.py" --steps 600
}

try "$repository"/dist/*.whl
try "git+file://$repository"
