"""Finding, choosing and describing devices."""

from types import SimpleNamespace
from typing import Any, TypeAlias

import torch

from torch_vk import _C
from torch_vk._patches.names import translate

DeviceLike: TypeAlias = torch.device | str | int | None


def index_of(device: DeviceLike) -> int:
    index: Any = translate(torch.device(device) if isinstance(device, str) else device)
    if isinstance(index, torch.device):
        if index.type != "vk":
            raise ValueError(f"Expected a vk device, but got: {device}")
        index = index.index
    if index is None:
        return current_device()
    if index > 0 and index >= device_count():  # PyTorch's own index would wrap at 128
        raise RuntimeError(f"vk: invalid device index {index}; the device count is {device_count()}")
    return index


def device_count() -> int:
    """How many devices there are. Software renderers count only if there is no GPU."""
    return _C.device_count()


def is_available() -> bool:
    """Whether there is a device. Asking starts Vulkan, after which a forked child cannot use one."""
    return device_count() > 0


def is_initialized() -> bool:
    """Whether this process has started a device."""
    return bool(_C.started_devices())


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """bfloat16 is stored on every device, and computed in float32."""
    return including_emulation


def is_tf32_supported() -> bool:
    """Whether `torch.set_float32_matmul_precision("high")` moves products to the matrix units."""
    return "float16" in get_device_capability()["matrix_units"]


def can_device_access_peer(device: DeviceLike, peer_device: DeviceLike) -> bool:
    """Copies between devices go through the host."""
    return False


def init() -> None:
    """Starts the current device, which otherwise happens on first use."""
    _C.start()


def current_device() -> int:
    """The index of the device that "vk" means in this thread."""
    if torch.compiler.is_dynamo_compiling():  # which knows only PyTorch's own
        return torch.accelerator.current_device_index()
    return _C.current_device()


def set_device(device: DeviceLike) -> None:
    """Makes a device the current one in this thread."""
    torch.accelerator.set_device_index(index_of(device))


def synchronize(device: DeviceLike = None) -> None:
    """Waits for all work on the device, and raises any fault that a kernel reported."""
    index = index_of(device)
    if torch.compiler.is_dynamo_compiling():
        torch.accelerator.synchronize(torch.device("vk", index))
    elif is_initialized():  # PyTorch's profiler calls this even in programs that use only the CPU
        _C.synchronize(index)


def get_device_capability(device: DeviceLike = None) -> dict[str, Any]:
    """What the hardware has, and under "emulated" the dtypes that are done in software."""
    return _C.describe_device(index_of(device))


def get_device_properties(device: DeviceLike = None) -> SimpleNamespace:
    """The entries of `get_device_capability` as attributes."""
    return SimpleNamespace(**get_device_capability(device))


def get_device_name(device: DeviceLike = None) -> str:
    """The driver's name for the device."""
    return get_device_capability(device)["name"]


class device:
    """Makes a device the current one within a `with` block. A negative index changes nothing."""

    def __init__(self, device: DeviceLike) -> None:
        self.idx = index_of(device)

    def __enter__(self) -> None:
        self.prev_idx = current_device()
        self._selection = torch.accelerator.device_index(self.idx if self.idx >= 0 else None)
        self._selection.__enter__()

    def __exit__(self, *exception: object) -> None:
        self._selection.__exit__(*exception)


class device_of(device):
    """Makes a tensor's or storage's device the current one, if it is a vk device."""

    def __init__(self, obj: torch.Tensor | torch.UntypedStorage) -> None:
        super().__init__(obj.device if obj.device.type == "vk" else -1)
