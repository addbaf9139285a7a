"""One module for each library that does not know "vk". Each acts when its library is imported."""

from torch_vk.integrations import (
    accelerate,
    diffusers,
    kernels,
    lightning,
    peft,
    safetensors,
    tensordict,
    torchrl,
    torchvision,
    transformers,
)

__all__ = [
    "accelerate",
    "diffusers",
    "kernels",
    "lightning",
    "peft",
    "safetensors",
    "tensordict",
    "torchrl",
    "torchvision",
    "transformers",
]
