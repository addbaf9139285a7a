"""Importing this package registers the device "vk" and the module `torch.vk`."""

import torch

from torch_vk._build import check_torch_version

check_torch_version(torch.__version__, torch._C._has_xpu)

# The library loads only under the PyTorch that it was built for.
from torch_vk import (  # noqa: E402, F401
    _attention,
    _backward_errors,
    _cpu_programs,
    _export,
    _patches,
    _processes,
    integrations,
    vk,
)
from torch_vk._redirect import redirect  # noqa: E402

__all__ = ["redirect", "vk"]
__version__ = "0.1.0"

torch.utils.rename_privateuse1_backend("vk")
torch._register_device_module("vk", vk)
torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
_patches.install()
_attention.install()
_cpu_programs.install()
_backward_errors.install()
_processes.install()
_export.install()
