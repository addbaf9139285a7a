#!/usr/bin/env bash
# Installs the wheel beside each PyTorch version that it has a library for, in fresh environments, and then the
# repository with the README's command. Each must train a few steps, and leave PyTorch in place. The source build finds
# shaderc and Vulkan through this environment.
set -euo pipefail
repository=$PWD
tools=$(python -c 'import sys; print(sys.prefix)')
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

pip() { fresh/bin/python -m pip "$@"; }
torch_version() { pip list --format=freeze | grep '^torch=='; }
train() { TORCH_VK_FALLBACK=error fresh/bin/python "$repository/examples/c51_cartpole.py" --steps 600; }

install_and_train() {
  local before
  before=$(torch_version)
  pip install --quiet "$@"
  if [ "$(torch_version)" != "$before" ]; then
    echo "Installing $* replaced $before with $(torch_version)" >&2
    exit 1
  fi
  train
}

for version in $(python -m zipfile --list "$repository"/dist/*.whl | sed -n 's|^torch_vk/_libraries/\([0-9.]*\)/_C.*|\1|p'); do
  python -m venv --clear fresh
  pip install --quiet --no-compile "torch==$version.*" gymnasium
  install_and_train "$repository"/dist/*.whl
done

pip uninstall --quiet --yes torch-vk
pip install --quiet scikit-build-core cmake ninja
CMAKE_PREFIX_PATH=$tools install_and_train --no-build-isolation "git+file://$repository"
