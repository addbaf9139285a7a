"""Imports every module that has an adapter, if its package is installed. All patches must have applied."""

import importlib
import importlib.util
import logging

import torch_vk.compile.backend  # noqa: F401
from torch_vk._patches import imports, patching

logging.basicConfig()
logging.getLogger("torch_vk").setLevel(logging.INFO)
for name in imports.adapters.keys() - {"torch.mps.streams"}:  # which only later versions have
    if importlib.util.find_spec(name.partition(".")[0]):
        importlib.import_module(name)
lost = [name for name, applied in patching.applied.items() if not applied]
assert len(patching.applied) > 40 and not lost, lost
