"""Keeps a program that never asks for "vk" working, where PyTorch would choose the accelerator for it."""

from typing import Any

import torch

from torch_vk import _C, vk
from torch_vk._patches.imports import when_imported
from torch_vk._patches.names import aliases
from torch_vk._patches.patching import Function, wrap


def wants_vk() -> bool:
    """Whether the program has used or selected a device, or is redirected."""
    return bool(aliases) or vk.is_initialized()


def _start_only_when_asked() -> None:
    @wrap(torch._C, "_accelerator_setDeviceIndex")
    def select(original: Function, index: int) -> None:
        original(index)
        if index >= 0 and not _C.in_forked_child():  # where a loader that pins memory calls this too
            vk.init()

    @wrap(torch._C, "_accelerator_synchronizeDevice")
    def synchronize(original: Function, index: int) -> None:
        if vk.is_initialized():
            original(index)


def _pin_batches_without_starting() -> None:
    @wrap(torch.utils.data._utils.pin_memory, "pin_memory")
    def pin(original: Function, *args: Any, **kwargs: Any) -> Any:
        before = _C.exchange_pinning_starts_device(False)
        try:
            return original(*args, **kwargs)
        finally:
            _C.exchange_pinning_starts_device(before)


def _leave_data_parallel_on_the_cpu() -> None:
    @wrap(torch.nn.DataParallel, "__init__")
    def construct(original: Function, wrapper: Any, module: Any, *args: Any, **kwargs: Any) -> None:
        if wants_vk() or torch._utils._get_available_device_type() != "vk":
            original(wrapper, module, *args, **kwargs)
        else:  # as on a machine without an accelerator
            torch.nn.Module.__init__(wrapper)
            wrapper.module, wrapper.device_ids = module, []


def _leave_masks_on_the_cpu(flex_attention: Any) -> None:
    def create(original: Function, *args: Any, **kwargs: Any) -> Any:
        if len(args) < 6 and kwargs.get("device") is None and not wants_vk():
            kwargs["device"] = "cuda" if torch.cuda.is_available() else "cpu"
        return original(*args, **kwargs)

    for name in ("create_mask", "create_block_mask"):
        wrap(flex_attention, name, everywhere=True)(create)


def _leave_shards_on_the_cpu(fsdp: Any) -> None:
    @wrap(fsdp, "_init_default_mesh", everywhere=True)
    def default_mesh(original: Function, **options: Any) -> Any:
        dist = torch.distributed
        if wants_vk() or not dist.is_initialized() or dist.group.WORLD.bound_device_id is not None:
            return original(**options)
        kind = "cuda" if torch.cuda.is_available() else "cpu"
        return dist.init_device_mesh(kind, (dist.get_world_size(),), **options)


def _allow_fake_cuda_tensors(fake_tensor: Any) -> None:
    """They work without CUDA only while PyTorch believes that there is no other device to start."""
    wrap(fake_tensor, "_is_privateuse1_backend_available")(lambda original: wants_vk() and original())


def install() -> None:
    _start_only_when_asked()
    _pin_batches_without_starting()
    _leave_data_parallel_on_the_cpu()
    when_imported("torch.nn.attention.flex_attention")(_leave_masks_on_the_cpu)
    when_imported("torch.distributed.fsdp._fully_shard._fsdp_init")(_leave_shards_on_the_cpu)
    when_imported("torch._subclasses.fake_tensor")(_allow_fake_cuda_tensors)
