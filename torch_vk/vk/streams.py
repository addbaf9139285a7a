"""Streams and events. Kernels run in one order; a side stream's copies of pinned memory run beside them."""

import torch

from torch_vk.vk.devices import DeviceLike, index_of


class Stream(torch.Stream):
    """A side stream. Its copies of pinned memory may run beside the kernels. `priority` has no effect."""

    def __new__(cls, device: DeviceLike = None, priority: int = 0) -> "Stream":
        return super().__new__(cls, torch.device("vk", index_of(device)), priority=priority)


class _AnyEventOnVk(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch.Event) and instance.device.type == "vk"


class Event(torch.Event, metaclass=_AnyEventOnVk):
    """With `enable_timing`, `elapsed_time` gives milliseconds on the device's clock."""

    def __new__(
        cls,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
        external: bool = False,
    ) -> torch.Event:
        if interprocess:
            raise NotImplementedError("Event: a vk event cannot be shared between processes")
        # PyTorch's methods reject an instance of a subclass.
        return torch.Event("vk", enable_timing=enable_timing, blocking=blocking)


def current_stream(device: DeviceLike = None) -> torch.Stream:
    """The stream that this thread queues its work on."""
    return torch.accelerator.current_stream(index_of(device))


def default_stream(device: DeviceLike = None) -> torch.Stream:
    """The stream that a thread starts with."""
    current = current_stream(device)
    return torch.Stream(stream_id=0, device_index=current.device_index, device_type=current.device_type)


def set_stream(stream: torch.Stream) -> None:
    """Makes a stream the current one in this thread."""
    torch.accelerator.set_stream(stream)


class StreamContext:
    """Makes a stream the current one within a `with` block. None changes nothing."""

    def __init__(self, stream: torch.Stream | None) -> None:
        self.stream = stream

    def __enter__(self) -> torch.Stream | None:
        return None if self.stream is None else self.stream.__enter__()

    def __exit__(self, *exception: object) -> None:
        if self.stream is not None:
            self.stream.__exit__(*exception)


def stream(stream: torch.Stream | None) -> StreamContext:
    """For a `with` block within which this stream is the current one."""
    return StreamContext(stream)
