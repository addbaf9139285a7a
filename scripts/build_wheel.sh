#!/usr/bin/env bash
# Builds a wheel into dist/ for the PyTorch versions that are named, such as 2.14, or else for the installed one.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

build=build/wheel
if (($#)); then
  build+=$(printf -- '-%s' "$@")
  export TORCH_VK_TORCH_FOLDER=$PWD/$build/torch
  python scripts/fetch_torch.py "$TORCH_VK_TORCH_FOLDER" "$@"
fi

python -m pip install --quiet wheel "auditwheel; sys_platform=='linux'" "patchelf; sys_platform=='linux'" \
  "delocate; sys_platform=='darwin'"
python -m pip wheel --quiet --no-build-isolation --no-deps --config-settings "build-dir=$build" --wheel-dir "$scratch" .
rm -f dist/*.whl
python scripts/finish_wheel.py "$scratch"/*.whl dist
