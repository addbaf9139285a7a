"""`python -m torch_vk check`: every engine and fast path at real sizes, against the CPU."""
