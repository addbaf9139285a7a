"""Runs measure.py for a peer without importing torch_vk, which breaks other accelerators' backward pass."""

import importlib
import sys
from pathlib import Path
from types import ModuleType

if __name__ == "__main__":
    # An empty package in its place, which also satisfies the example that imports it.
    stand_in = ModuleType("torch_vk")
    stand_in.__path__ = [str(Path(__file__).parents[1])]
    sys.modules["torch_vk"] = stand_in
    importlib.import_module("torch_vk.bench.measure").main(*sys.argv[1:])
