name: Release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
jobs:
  wheel:
    runs-on: ${{ matrix.system }}
    strategy:
      fail-fast: false
      # One Python at a time, as each wheel holds a library for every supported PyTorch.
      matrix:
        system: [ubuntu-latest, macos-15, windows-latest]
        python: [cp310, cp311, cp312, cp313, cp314]
    steps:
      - uses: actions/checkout@v4
      # Only for its headers and shader compiler. On macOS the check must find no driver but the wheel's own.
      - if: runner.os != 'Linux'
        uses: jakoch/install-vulkan-sdk-action@v1
        with:
          install_runtime: ${{ runner.os == 'Windows' }}
          install_lavapipe: ${{ runner.os == 'Windows' }}
      - if: runner.os == 'macOS'
        run: echo VK_DRIVER_FILES=/nonexistent >> "$GITHUB_ENV"
      # Each wheel is installed, and must pass `python -m torch_vk check`; see pyproject.toml.
      - uses: pypa/cibuildwheel@v3.2.1
        env:
          CIBW_BUILD: ${{ matrix.python }}-{manylinux_x86_64,macosx_arm64,win_amd64}
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.system }}-${{ matrix.python }}
          path: wheelhouse/*.whl
  publish:
    if: startsWith(github.ref, 'refs/tags/')
    needs: wheel
    runs-on: ubuntu-latest
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - uses: pypa/gh-action-pypi-publish@release/v1
