"""PyTorch's OpInfo database on "vk" against the CPU. Run it with `make conformance`."""
