"""transformers picks devices from a list of names, which lacks "vk"."""

import inspect
from pathlib import Path
from typing import Any

import torch

from torch_vk import vk
from torch_vk._patches.imports import when_imported
from torch_vk._patches.names import means_vk
from torch_vk._patches.patching import Function, override, require, wrap


@when_imported("transformers.training_args")
def train_where_accelerate_does(module: Any) -> None:
    @wrap(module.TrainingArguments, "device")
    def device(original: Function, arguments: Any) -> torch.device:
        own = original(arguments)
        shared = getattr(getattr(arguments, "distributed_state", None), "device", None)
        return torch.device("vk", vk.devices.index_of(shared)) if means_vk(shared) else own

    wrap(module, "is_torch_bf16_gpu_available")(lambda original: original() or vk.is_available())


@when_imported("transformers.trainer")
def resume_the_generator(module: Any) -> None:
    def state_file(trainer: Any, folder: str) -> Path:
        return Path(folder, f"rng_state_vk_{trainer.args.process_index}.pth")

    @wrap(module.Trainer, "_save_rng_state")
    def save(original: Function, trainer: Any, output_dir: str, *args: Any, **kwargs: Any) -> None:
        original(trainer, output_dir, *args, **kwargs)
        if means_vk(trainer.args.device):
            torch.save(vk.get_rng_state(trainer.args.device), state_file(trainer, output_dir))

    @wrap(module.Trainer, "_load_rng_state")
    def load(original: Function, trainer: Any, checkpoint: str | None, *args: Any, **kwargs: Any) -> None:
        original(trainer, checkpoint, *args, **kwargs)
        if checkpoint and means_vk(trainer.args.device) and state_file(trainer, checkpoint).exists():
            vk.set_rng_state(
                torch.load(state_file(trainer, checkpoint), weights_only=True), trainer.args.device
            )

    @wrap(module.Trainer, "train")
    def train(
        original: Function, trainer: Any, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        if resume_from_checkpoint and means_vk(trainer.args.device):
            require(
                "Trainer._save_rng_state",
                "Trainer._load_rng_state",
                or_else="a resumed run would draw other numbers",
            )
        return original(trainer, resume_from_checkpoint, *args, **kwargs)


@when_imported("transformers.pipelines.base")
def keep_pipelines_on_the_device(module: Any) -> None:
    """A number would mean the CPU, and so would no device, even for a model on "vk"."""

    @wrap(module.Pipeline, "__init__")
    def construct(original: Function, *args: Any, **kwargs: Any) -> None:
        call = inspect.signature(original).bind(*args, **kwargs)
        model, device = call.arguments.get("model"), call.arguments.get("device")
        if device is None and means_vk(getattr(model, "device", None)):
            device = -1 if getattr(model, "hf_device_map", None) is None else None  # the model's own
        elif isinstance(device, int) and device >= 0 and torch._utils._get_available_device_type() == "vk":
            device = torch.device("vk", device)
        if device is not None:
            call.arguments["device"] = device
        original(*call.args, **call.kwargs)
        pipeline, mapped = args[0], getattr(model, "hf_device_map", None) or {}
        first = next(iter(mapped.values()), None)
        if isinstance(first, int) and torch._utils._get_available_device_type() == "vk":
            pipeline.device = torch.device("vk", first)


@when_imported("transformers.cache_utils")
def offload_caches(module: Any) -> None:
    """They ask `torch.cuda` for a stream of their tensors' device."""
    override(torch.cuda, "default_stream", lambda device=None: means_vk(device), vk.default_stream)
