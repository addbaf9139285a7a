"""The order of the folders under csrc/, which docs/architecture.md describes."""

import collections
import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.once

SOURCE = Path(__file__).parents[2] / "csrc"
BOTTOM_UP = """
    vulkan/base vulkan/adapter vulkan/queue vulkan/shader vulkan/memory vulkan
    expr backend/runtime backend/operators backend/hooks launch tune
    engines/core engines/rowwise engines/elementwise engines/ordering
    engines/matmul/formats engines/matmul/operands engines/matmul engines/attention
    ops/attention ops/linalg/common ops/linalg/products ops/linalg/solve ops/linalg/spectral
    ops compile python
""".split()


def includes():
    """Each file's folder, and each header that it names."""
    for path in SOURCE.glob("*/**/*.*"):
        for header in re.findall(r'^#include ["<](.+)[">]', path.read_text(), re.MULTILINE):
            yield path.parent.relative_to(SOURCE).as_posix(), header


def includes_between_folders():
    pairs = {
        (folder, Path(header).parent.as_posix())
        for folder, header in includes()
        if (SOURCE / header).exists()
    }
    return {(user, used) for user, used in pairs if used not in (user, ".")}


def height(folder):
    return BOTTOM_UP.index(folder if folder in BOTTOM_UP else folder.split("/")[0])


def test_includes_point_down():
    sideways_or_up = {
        (user, used) for user, used in includes_between_folders() if height(user) <= height(used)
    }
    assert sideways_or_up == {("ops/spatial", "ops/index"), ("ops/sparse", "ops/index")}


def test_the_vulkan_layer_knows_nothing_of_pytorch():
    headers = {header for folder, header in includes() if folder.startswith("vulkan")}
    assert "vulkan/device.h" in headers
    assert not {header for header in headers if header.startswith(("ATen/", "c10/", "torch/"))}


def test_no_folder_is_too_large_to_survey():
    tops = "csrc shaders torch_vk torch_vk_plugins tests audit scripts".split()
    files = (it for top in tops for it in (SOURCE.parent / top).rglob("*.*") if it.suffix != ".pyc")
    counts = collections.Counter(it.parent.relative_to(SOURCE.parent).as_posix() for it in files)
    assert {it for it in counts if counts[it] > 25} <= {"shaders/numeric", "shaders/numeric/tables"}
