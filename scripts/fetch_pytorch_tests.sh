#!/usr/bin/env bash
# Unpacks the tests of Debian 13's source package of PyTorch into FOLDER/test.
set -euo pipefail
target=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Package lists of its own, so that this needs no root.
mkdir -p "$scratch/lists/partial" "$target"
apt=(apt-get -qq -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch" -o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update
mirror=$("${apt[@]}" indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] ${mirror:?this needs Debian} trixie main" \
  >"$scratch/sources.list"

apt+=(-o "Dir::Etc::SourceList=$scratch/sources.list" -o Dir::Etc::SourceParts=/dev/null)
"${apt[@]}" update
cd "$scratch"
"${apt[@]}" source --download-only pytorch
tar -xJf pytorch_*.orig.tar.xz --strip-components=1 --wildcards '*/test/*.py' '*/test/expect/*'
mv test "$target"
