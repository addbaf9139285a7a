"""How libraries are adapted: on their import, never before, and without harm to an unknown version."""

import importlib
import sys
import types

import pytest
from launching import PROGRAMS, REDIRECTED, python
from support import run_python

from torch_vk._patches import imports, patching

pytestmark = pytest.mark.once
ADAPTED = sorted(name for name in imports.adapters if not name.startswith("torch."))


def test_the_import_loads_no_library_and_does_not_open_vulkan():
    script = f"""
import pathlib, sys
assert not {{name.partition(".")[0] for name in {ADAPTED}}} & sys.modules.keys()
maps = pathlib.Path("/proc/self/maps")
assert not maps.exists() or "libvulkan" not in maps.read_text()
"""
    done = run_python(script)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("imported_first", [False, True])
def test_an_adapter_runs_in_either_order_and_may_fail(imported_first, tmp_path, monkeypatch):
    name = f"library_{imported_first}"
    (tmp_path / f"{name}.py").write_text("value = 1")
    monkeypatch.syspath_prepend(tmp_path)
    if imported_first:
        importlib.import_module(name)
    imports.when_imported(name)(lambda module: module.absent)
    imports.when_imported(name)(lambda module: setattr(module, "value", module.value + 1))
    assert (name in sys.modules) == imported_first
    module = importlib.import_module(name)
    assert module.value == 2 and type(module.__spec__.loader) is importlib.machinery.SourceFileLoader
    assert not patching.applied[name]


@pytest.mark.parametrize("name", [name for name in ADAPTED if name != "torchvision"])
def test_a_module_with_other_contents_is_left_alone(name):
    module = types.ModuleType("unknown")
    before = dict(vars(module))
    for adapter in imports.adapters[name]:
        imports._apply(adapter, module)
    assert vars(module) == before


@pytest.mark.slow
def test_every_patch_of_pytorch_and_the_installed_libraries_applies():
    python(*REDIRECTED, PROGRAMS / "all_patches.py")


def test_a_feature_whose_patch_was_lost_raises(monkeypatch):
    import torch._functorch.partitioners

    monkeypatch.setitem(patching.applied, "torch._functorch.partitioners.has_recomputable_ops", False)
    with pytest.raises(Exception, match=r"cannot adapt this version of .*has_recomputable_ops"):
        torch.compile(lambda x: x + 1)(torch.ones(1, device="vk"))


@pytest.mark.slow
def test_ranks_refuse_to_train_alone():
    script = """
import accelerate, torch
state = accelerate.state.PartialState
backend = state._prepare_backend
del state._prepare_backend  # as if it had been renamed
import torch_vk
state._prepare_backend = backend
accelerate.Accelerator()
"""
    done = python("-c", script, status=1, WORLD_SIZE="2", RANK="0")
    assert "each process would train alone" in done.stderr
