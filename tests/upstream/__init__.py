"""Runs PyTorch's own device-generic test files on "vk", with the CPU as the control."""
