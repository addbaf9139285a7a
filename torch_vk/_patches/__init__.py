"""Every change that importing torch_vk makes to PyTorch itself, and the tools that make them."""
