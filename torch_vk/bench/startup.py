"""Prints the seconds from the end of `import torch` to a first result: the driver's start, and the rest."""

import importlib
import time

import torch

began = time.perf_counter()
importlib.import_module("torch_vk")
imported = time.perf_counter()
torch.vk.init()
started = time.perf_counter()
result = (torch.ones(64, device="vk") * 2).sum().item()
finished = time.perf_counter()
assert result == 128
print(started - imported, imported - began + finished - started)
