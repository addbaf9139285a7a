#!/usr/bin/env bash
# Unpacks SwiftShader, a Vulkan driver without float64, int64 or narrow storage, from Debian's Chromium.
set -euo pipefail
target=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Package lists of its own, so that this needs no root.
mkdir -p "$scratch/lists/partial" "$target"
apt=(apt-get -qq -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch" -o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update
(cd "$scratch" && "${apt[@]}" download chromium-common && dpkg -x chromium-common*.deb unpacked)
cp "$scratch"/unpacked/usr/lib/chromium/{libvk_swiftshader.so,vk_swiftshader_icd.json} "$target"
