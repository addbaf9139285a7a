#!/usr/bin/env bash
# Installs the wheel into a fresh environment with PyTorch from PyPI, then the repository with the README's
# command, and trains a few steps with each. The source build finds shaderc and Vulkan through this environment.
set -euo pipefail
repository=$PWD
tools=$(python -c 'import sys; print(sys.prefix)')
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

pip() { fresh/bin/python -m pip "$@"; }
torch_version() { pip list --format=freeze | grep '^torch=='; }
train() { TORCH_VK_FALLBACK=error fresh/bin/python "$repository/examples/c51_cartpole.py" --steps 600; }

python -m venv fresh
pip install --quiet "$repository"/dist/*.whl gymnasium
train

before=$(torch_version)
pip uninstall --quiet --yes torch-vk
pip install --quiet scikit-build-core cmake ninja
CMAKE_PREFIX_PATH=$tools pip install --quiet --no-build-isolation "git+file://$repository"
if [ "$(torch_version)" != "$before" ]; then
  echo "Installing from source replaced $before with $(torch_version)" >&2
  exit 1
fi
train
