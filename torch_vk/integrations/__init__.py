"""One module for each library that does not know "vk". Each acts when its library is imported."""

from torch_vk.integrations import (  # noqa: F401
    accelerate,
    bitsandbytes,
    comfyui,
    diffusers,
    gguf_models,
    kernels,
    lightning,
    peft,
    quanto,
    safetensors,
    tensordict,
    torchao,
    torchaudio,
    torchrl,
    torchvision,
    transformers,
    triton,
    ultralytics,
)
