"""The entry points that other libraries load whenever they are imported. Importing torch_vk makes "vk"
PyTorch's accelerator, which would break programs for CUDA. So none acts unless it has been asked for."""

import importlib
import os
import sys

REDIRECTS = "TORCH_VK_REDIRECT"


def inherits_redirection() -> bool:
    return os.environ.get(REDIRECTS) == "1"


def for_torch() -> None:
    if inherits_redirection():
        importlib.import_module("torch_vk")


def for_bitsandbytes() -> None:
    if adapter := sys.modules.get("torch_vk.integrations.bitsandbytes"):
        adapter.register_backend(sys.modules["bitsandbytes"])
