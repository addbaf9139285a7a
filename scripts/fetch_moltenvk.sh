#!/usr/bin/env bash
# Puts MoltenVK and its licence into FOLDER, from its makers' release.
set -euo pipefail
version=1.4.1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

curl --fail --silent --show-error --location \
  "https://github.com/KhronosGroup/MoltenVK/releases/download/v$version/MoltenVK-macos.tar" | tar -x -C "$scratch"
mkdir -p "$1"
cp "$scratch/MoltenVK/MoltenVK/dynamic/dylib/macOS/libMoltenVK.dylib" "$1"
cp "$scratch/MoltenVK/LICENSE" "$1/MoltenVK-LICENSE"
