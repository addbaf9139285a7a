#!/usr/bin/env bash
# Builds a wheel into dist/ that holds the shader compiler and is pinned to this PyTorch minor version.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

python -m pip install --quiet wheel
python -m pip wheel --quiet --no-build-isolation --no-deps --config-settings build-dir=build/wheel --wheel-dir "$scratch/built" .

python -m wheel unpack --dest "$scratch/unpacked" "$scratch"/built/*.whl
minor=$(cut -d. -f1,2 "$scratch"/unpacked/*/torch_vk/built_for.txt)
perl -pi -e "s/^Requires-Dist: torch[<>].*/Requires-Dist: torch==$minor.*/" "$scratch"/unpacked/*/*.dist-info/METADATA
python -m wheel pack --build-number "0_torch$minor" --dest-dir "$scratch" "$scratch"/unpacked/*

rm -f dist/*.whl
case $(uname) in
  Linux)
    python -m pip install --quiet auditwheel patchelf
    auditwheel repair --exclude 'libtorch*' --exclude 'libc10*' --wheel-dir dist "$scratch"/*.whl
    ;;
  Darwin)
    python -m pip install --quiet delocate
    delocate-wheel --exclude libtorch --exclude libc10 --ignore-missing-dependencies --wheel-dir dist "$scratch"/*.whl
    ;;
  *) # On Windows the shader compiler is linked in.
    mkdir -p dist && cp "$scratch"/*.whl dist/
    ;;
esac
echo "This wheel needs PyTorch $minor. pip replaces any other version with it, unless given --no-deps."
