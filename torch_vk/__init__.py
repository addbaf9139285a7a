"""Importing this package registers the device "vk" and the module `torch.vk`."""

import torch

from torch_vk._build import load_library
from torch_vk_plugins import inherits_redirection as _inherits_redirection

load_library(torch.__version__, torch._C._has_xpu)
torch.utils.rename_privateuse1_backend("vk")  # a library that is already imported gets kernels by this name

from torch_vk import integrations, vk  # noqa: E402, F401
from torch_vk._patches.install import install as _install_patches  # noqa: E402
from torch_vk._redirect import redirect  # noqa: E402

__all__ = ["redirect", "vk"]
__version__ = "0.2.0"

torch._register_device_module("vk", vk)
torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
_install_patches()
if _inherits_redirection():
    redirect()
