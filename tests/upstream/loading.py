"""Turns one of PyTorch's test files into tests for a device."""

import copy
import dataclasses
import importlib
import random
import re
import sys
from unittest import mock

import torch

import torch_vk

# These imports count the devices. That would start Vulkan, which a forked child could then not use.
without_vulkan = mock.patch.object(torch_vk._C, "device_count", lambda: 1)
with without_vulkan:
    from torch.testing._internal import common_cuda, common_device_type, common_mkldnn, common_nn
    from torch.testing._internal import common_methods_invocations as op_database


class OnDevice(common_device_type.DeviceTypeTestBase):
    bypass_device_restrictions = True  # what is marked for the CPU or CUDA alone runs too

    @classmethod
    def get_primary_device(cls):
        return "vk:0" if cls.device_type == "vk" else "cpu"

    @classmethod
    def _get_dtypes(cls, test):
        return test.dtypes.get("cpu", test.dtypes.get("all")) if hasattr(test, "dtypes") else None

    def _should_stop_test_suite(self):
        return False


@dataclasses.dataclass
class Template:
    """A hand-written test, from which PyTorch makes a variant for each dtype, operator or parameter."""

    file: str
    owner: type
    method: str

    @property
    def name(self):
        return f"{self.file}::{self.owner.__name__}::{self.method}"

    def variants(self, device):
        members = {"device_type": device, "__module__": self.owner.__module__}
        if self.owner.__name__ == "TestLinalg":  # its own only set CUDA's options, and recurse in a subclass
            members |= {"setUp": OnDevice.setUp, "tearDown": OnDevice.tearDown}
        case = type(self.owner.__name__ + device.upper(), (self.owner, OnDevice), members)
        body = copy.deepcopy(getattr(self.owner, self.method))
        case.instantiate_test(self.method, body, generic_cls=self.owner)
        return case, [name for name in vars(case) if name.startswith("test")]

    def test(self, device):
        """One variant, which is the same in every run and on both devices. None if there is none."""
        case, names = self.variants("vk")
        if not names:
            return None
        name = random.Random(self.name).choice(sorted(names))
        if device != "vk":
            case, name = self.variants(device)[0], re.sub(r"(?<=_)vk(?=_|$)", device, name)
        return case(name)


def supply_dropped_names():
    """The files are older than the PyTorch that runs them."""
    vars(common_cuda).setdefault("tf32_is_not_fp32", lambda: False)
    vars(common_mkldnn).setdefault("bf32_on_and_off", lambda *_, **__: lambda test: test)
    vars(common_nn).setdefault("new_module_tests", [])
    vars(op_database).setdefault("binary_ufuncs_and_refs", op_database.binary_ufuncs)


def generic_classes(module_name):
    classes = []
    common_device_type.instantiate_device_type_tests = lambda cls, *_, **__: classes.append(cls)
    importlib.import_module(module_name)
    return [cls for cls in classes if cls.__module__ == module_name]  # one file may import another


def compiler_class(module_name):
    """Inductor's tests as a generic class. Their control is the CPU under a backend that only traces."""
    from torch._inductor import compile_fx
    from torch.testing._internal import inductor_utils

    vars(compile_fx).setdefault("complex_memory_overlap", None)
    inductor_utils.HAS_CPU = False
    module = importlib.import_module(module_name)
    module.assertGeneratedKernelCountEqual = lambda *_: None

    def set_up(self):
        self.device = module.GPU_TYPE = self.device_type
        if self.device == "cpu":
            module.compile_fx = torch._dynamo.lookup_backend("aot_eager")
            torch._dynamo.backends.registry._COMPILER_FNS["inductor"] = module.compile_fx
        torch._dynamo.reset()
        torch.manual_seed(0)

    members = {key: value for key, value in vars(module.CommonTemplate).items() if not key.startswith("__")}
    for value in members.values():
        getattr(value, "__dict__", {}).pop("parametrize_fn", None)  # already instantiated
    members |= {"common": module.check_model_gpu, "setUp": set_up}
    return type("CommonTemplate", (common_device_type.TestCase,), members)


def templates(folder, file):
    path = folder / file
    sys.path[:0] = [str(path.parent), str(folder)]
    supply_dropped_names()
    with without_vulkan:
        classes = [compiler_class(path.name)] if file.startswith("inductor") else generic_classes(path.name)
    return [Template(file, cls, name) for cls in classes for name in vars(cls) if name.startswith("test")]
