"""Triton's backend for "vk". It is inactive, and imports nothing of torch_vk, unless the program has."""
