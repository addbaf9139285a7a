#!/usr/bin/env bash
# Unpacks Debian unstable's Mesa and ggml, with their own libc, into FOLDER/root. Nothing is installed.
set -euo pipefail
home=$1
mkdir -p "$home"/{lists,cache/archives}/partial "$home/root"

# Package lists of its own, so that this needs no root.
apt=(apt-get -qq -o "Dir::State::Lists=$home/lists" -o "Dir::Cache=$home/cache" -o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update
mirror=$("${apt[@]}" indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] ${mirror:?the audit needs Debian} sid main" \
  >"$home/sources.list"

apt+=(-o "Dir::Etc::SourceList=$home/sources.list" -o Dir::Etc::SourceParts=/dev/null -o Dir::State::status=/dev/null)
"${apt[@]}" update
"${apt[@]}" install --yes --download-only --no-install-recommends \
  mesa-vulkan-drivers mesa-drm-shim libdrm-dev spirv-cross vulkan-tools libvulkan-dev libggml-dev libggml0-backend-vulkan
for package in "$home"/cache/archives/*.deb; do dpkg -x "$package" "$home/root"; done
