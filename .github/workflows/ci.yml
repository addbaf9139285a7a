name: CI
on: [push, pull_request]
jobs:
  check:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        target: [test, test-conformance, test-libraries, lint, sanitize, cross, check-install]
    # Debian, because SwiftShader comes from its Chromium package.
    container: debian:12
    steps:
      - run: apt-get update && apt-get install --yes bzip2 ca-certificates curl g++ git libvulkan1 make mesa-vulkan-drivers
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: git config --global safe.directory '*' && make ${{ matrix.target }}
  wheel:
    runs-on: ${{ matrix.system }}
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, macos-latest, windows-latest]
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - uses: jakoch/install-vulkan-sdk-action@v1
      - run: python -m pip install 'torch>=2.11,<2.17' numpy tqdm scikit-build-core cmake ninja
      - run: scripts/build_wheel.sh
      - run: python -m pip install --no-deps dist/*.whl && cd dist && python -c 'import torch_vk'
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.system }}
          path: dist/*.whl
