"""Checking a device: the report of `python -m torch_vk`, and `python -m torch_vk check`."""
