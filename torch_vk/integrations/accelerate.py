"""accelerate knows no backend for "vk", so under a launcher each process would silently train alone."""

import os
from typing import Any

import torch

from torch_vk import vk
from torch_vk._patches.imports import when_imported
from torch_vk._patches.names import means_vk
from torch_vk._patches.patching import Function, require, wrap


@when_imported("accelerate.state")
def train_together(module: Any) -> None:
    alone, together = module.DistributedType.NO, module.DistributedType.MULTI_GPU

    def chooses_vk(state: Any) -> bool:
        return not getattr(state, "_cpu", True) and (state.device or state.default_device).type == "vk"

    @wrap(module.PartialState, "_prepare_backend")
    def prepare_backend(original: Function, state: Any, *args: Any, **kwargs: Any) -> Any:
        chosen = original(state, *args, **kwargs)
        launched = int(os.environ.get("LOCAL_RANK", "-1")) >= 0
        if launched and chooses_vk(state) and chosen[1] == alone:
            return chosen[0] or "gloo", together
        return chosen

    @wrap(module.PartialState, "set_device")
    def set_device(original: Function, state: Any, *args: Any, **kwargs: Any) -> Any:
        if chooses_vk(state) and state.device is None and state.distributed_type == together:
            state.device = torch.device("vk", state.local_process_index % vk.device_count())
            vk.set_device(state.device)
        return original(state, *args, **kwargs)


@when_imported("accelerate")
def refuse_to_train_alone(module: Any) -> None:
    @wrap(module.Accelerator, "__init__")
    def construct(original: Function, accelerator: Any, *args: Any, **kwargs: Any) -> None:
        original(accelerator, *args, **kwargs)
        if (
            means_vk(accelerator.device)
            and int(os.environ.get("WORLD_SIZE", "1")) > accelerator.num_processes
        ):
            require("PartialState._prepare_backend", or_else="each process would train alone")


@when_imported("accelerate.accelerator")
def share_a_device(module: Any) -> None:
    """DDP would be given a process's number as its device, even where processes outnumber devices."""
    from accelerate.utils import patch_environment

    @wrap(module.Accelerator, "prepare_model")
    def prepare_model(original: Function, accelerator: Any, *args: Any, **kwargs: Any) -> Any:
        shares = means_vk(accelerator.device) and accelerator.local_process_index >= vk.device_count()
        settings = {"ACCELERATE_BYPASS_DEVICE_MAP": "true"} if shares else {}
        with patch_environment(**settings):
            return original(accelerator, *args, **kwargs)
