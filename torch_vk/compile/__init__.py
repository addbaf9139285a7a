"""torch.compile on "vk": Inductor's scheduler groups operators, and the engines run each group."""
