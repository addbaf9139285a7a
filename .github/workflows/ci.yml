name: CI
on: [push, pull_request]
jobs:
  check:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        target: [test, test-floor, test-conformance, test-libraries, lint, docs, sanitize, cross, check-install]
    # Debian, because SwiftShader comes from its Chromium package.
    container: debian:12
    steps:
      - run: apt-get update && apt-get install --yes bzip2 ca-certificates curl g++ git libvulkan1 llvm make mesa-vulkan-drivers
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: git config --global safe.directory '*' && make ${{ matrix.target }}
