"""ComfyUI, when redirected, chooses dtypes and attention by the GPU's maker and CUDA's compute capability."""

from typing import Any

from torch_vk._patches.imports import when_imported
from torch_vk._patches.names import means_vk
from torch_vk._patches.patching import Function, wrap

MODULES = "comfy.model_management", "model_management"  # some of its nodes import the file by the second name


@when_imported(*MODULES)
def choose_fast_paths(module: Any) -> None:
    if not means_vk(module.get_torch_device()):
        return

    def allows_half(original: Function, device: Any = None, *args: Any, **kwargs: Any) -> bool:
        return (
            not module.FORCE_FP32 if device is None or means_vk(device) else original(device, *args, **kwargs)
        )

    for name in ("should_use_fp16", "should_use_bf16"):
        wrap(module, name)(allows_half)
    # It takes the build of PyTorch for the GPU's maker, and would then use that maker's kernels.
    for name in ("is_nvidia", "is_amd"):
        wrap(module, name)(lambda original: False)
    module.XFORMERS_IS_AVAILABLE, module.MAX_PINNED_MEMORY = False, -1
    chose_other = module.args.use_split_cross_attention or module.args.use_quad_cross_attention
    module.ENABLE_PYTORCH_ATTENTION = not chose_other
    wrap(module, "pytorch_attention_flash_attention")(lambda original: module.ENABLE_PYTORCH_ATTENTION)
