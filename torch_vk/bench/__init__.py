"""`python -m torch_vk bench`.

A peer's process has no "vk" device (detached.py), so measure.py and what it imports use only this folder.
"""
