"""torchrl waits for copies in a way that depends on the device's name, and has sum trees for CUDA."""

from typing import Any

import torch

from torch_vk import vk
from torch_vk._patches.imports import when_imported
from torch_vk._patches.names import means_vk
from torch_vk._patches.patching import Function, wrap


def _wait_for_copies() -> None:
    """On the default stream, the host's side of a copy is done when its call returns."""
    if vk.current_stream() != vk.default_stream():
        vk.current_stream().synchronize()


@when_imported("torchrl.collectors._single")
def collect(module: Any) -> None:
    @wrap(module.Collector, "_get_sync_fn")
    def wait_for(original: Function, collector: Any, device: Any) -> Function:
        return _wait_for_copies if means_vk(device) else original(collector, device)


@when_imported("torchrl.envs.batched_envs")
def batch_environments(module: Any) -> None:
    @wrap(module.BatchedEnvBase, "_find_sync_values")
    def waits(original: Function, env: Any) -> Any:
        return (_wait_for_copies, _wait_for_copies) if means_vk(env.device) else original(env)


@when_imported("torchrl.envs.transforms._device")
def cast_between_devices(module: Any) -> None:
    @wrap(module.DeviceCastTransform, "__init__")
    def construct(original: Function, transform: Any, *args: Any, **kwargs: Any) -> None:
        original(transform, *args, **kwargs)
        if means_vk(getattr(transform, "device", None)):
            transform._sync_device = _wait_for_copies

    @wrap(module.DeviceCastTransform, "_sync_orig_device")
    def wait_for_origin(original: Function, transform: Any) -> Function:
        origin = transform.orig_device if transform.parent is None else transform.parent.device
        return _wait_for_copies if means_vk(origin) else original(transform)


@when_imported("torchrl.data.replay_buffers.samplers.prioritized")
def keep_priorities_on_the_host(module: Any) -> None:
    @wrap(module.PrioritizedSampler, "_init")
    def make_trees(original: Function, sampler: Any, *args: Any, **kwargs: Any) -> Any:
        if means_vk(getattr(sampler, "_device", None)):
            sampler._device = torch.device("cpu")
        return original(sampler, *args, **kwargs)

    @wrap(module.PrioritizedSampler, "_tree_device_from_storage")
    def tree_device(original: Function, *args: Any, **kwargs: Any) -> Any:
        device = original(*args, **kwargs)
        return None if means_vk(device) else device
