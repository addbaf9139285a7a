"""An accelerator "vk" for Lightning's `Trainer` and `Fabric`, in each package that holds them."""

import functools
import importlib
from typing import Any

import torch

from torch_vk import vk
from torch_vk._patches.imports import when_imported
from torch_vk._patches.names import means_vk
from torch_vk._patches.patching import Function, wrap

_TRAINERS = ("lightning.pytorch", "pytorch_lightning")
_FABRICS = ("lightning.fabric", "lightning_fabric")


class _OnVk:
    """Each package has its own base class, which joins this one in `_accelerator_class`."""

    connector: str

    def __reduce__(self) -> tuple[Function, tuple[str]]:
        return _accelerator, (self.connector,)

    def setup_device(self, device: torch.device) -> None:
        vk.set_device(device)

    def teardown(self) -> None:
        vk.empty_cache()

    def get_device_stats(self, device: torch.device) -> dict[str, Any]:
        return vk.memory_stats(device)

    @staticmethod
    def parse_devices(devices: Any) -> list[int]:
        if isinstance(devices, str):
            devices = (
                [int(part) for part in devices.split(",") if part.strip()] if "," in devices else int(devices)
            )
        if isinstance(devices, int):
            devices = range(vk.device_count() if devices == -1 else devices)
        if not devices or min(devices) < 0:
            raise ValueError("vk: `devices` must be -1, a positive count, or a list of device indices")
        return [vk.devices.index_of(index) for index in devices]

    @staticmethod
    def get_parallel_devices(devices: list[int]) -> list[torch.device]:
        return [torch.device("vk", index) for index in devices]

    @staticmethod
    def auto_device_count() -> int:
        """A second device is often a weak integrated GPU."""
        return 1

    is_available = staticmethod(vk.is_available)

    @staticmethod
    def name() -> str:
        return "vk"


@functools.cache
def _accelerator_class(connector: str) -> type:
    return type(
        "VkAccelerator", (_OnVk, importlib.import_module(connector).Accelerator), {"connector": connector}
    )


def _accelerator(connector: str) -> Any:
    return _accelerator_class(connector)()


def _adapt_connector(module: Any, connector: type, registry: Any, precision: str, plugin: str) -> None:
    """For an accelerator that it does not list, a connector would train on the CPU and autocast for CUDA."""
    registry.register("vk", _accelerator_class(module.__name__), description="Vulkan devices")

    def on_vk(instance: Any) -> bool:
        return isinstance(getattr(instance, "accelerator", None), _OnVk)

    @wrap(connector, "_choose_gpu_accelerator_backend")
    def choose_gpu(original: Function) -> str:
        return "vk" if torch._utils._get_available_device_type() == "vk" else original()

    @wrap(connector, "_choose_strategy")
    def choose_strategy(original: Function, instance: Any) -> Any:
        strategy = original(instance)
        if on_vk(instance) and type(strategy) is module.SingleDeviceStrategy:
            return module.SingleDeviceStrategy(device=instance._parallel_devices[0])
        return strategy

    @wrap(connector, "_check_and_init_precision")
    def choose_precision(original: Function, instance: Any) -> Any:
        if on_vk(instance) and getattr(instance, plugin) is None:
            wanted = getattr(instance, precision)
            if wanted in ("16-mixed", "bf16-mixed"):
                return module.MixedPrecision(wanted, "vk")
        return original(instance)


@when_imported(*(f"{package}.trainer.connectors.accelerator_connector" for package in _TRAINERS))
def adapt_trainer(module: Any) -> None:
    connector, registry = module._AcceleratorConnector, module.AcceleratorRegistry
    _adapt_connector(module, connector, registry, "_precision_flag", "_precision_plugin_flag")


@when_imported(*(f"{package}.connector" for package in _FABRICS))
def adapt_fabric(module: Any) -> None:
    connector, registry = module._Connector, module.ACCELERATOR_REGISTRY
    _adapt_connector(module, connector, registry, "_precision_input", "_precision_instance")


@when_imported(*(f"{package}.strategies.ddp" for package in _TRAINERS + _FABRICS))
def replicate_without_cuda(module: Any) -> None:
    """The strategy would wrap the model on a CUDA stream."""

    def replicate(original: Function, strategy: Any, *args: Any, **kwargs: Any) -> Any:
        if not means_vk(strategy.root_device):
            return original(strategy, *args, **kwargs)
        (model,) = (*args, *kwargs.values())
        return module.DistributedDataParallel(model, [strategy.root_device.index], **strategy._ddp_kwargs)

    wrap(module.DDPStrategy, "setup_module" if module.__name__.startswith(_FABRICS) else "_setup_model")(
        replicate
    )
