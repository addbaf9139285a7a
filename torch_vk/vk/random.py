"""The default generators. Seeding them does not start Vulkan."""

from collections.abc import Iterable

import torch

from torch_vk import _C
from torch_vk.vk.devices import DeviceLike, current_device, device_count, index_of

default_generators = tuple(_C.default_generator(index) for index in range(_C.MOST_DEVICES))


def manual_seed(seed: int) -> None:
    """Seeds the current device's generator. `torch.manual_seed` seeds those of all devices."""
    default_generators[current_device()].manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    """Gives the generators of all devices this seed."""
    for generator in default_generators:
        generator.manual_seed(int(seed))


def seed() -> None:
    """Gives the current device's generator a random seed."""
    default_generators[current_device()].seed()


def seed_all() -> None:
    """Gives the generators of all devices one random seed."""
    manual_seed_all(default_generators[0].seed())


def initial_seed() -> int:
    """The seed of the current device's generator."""
    return default_generators[current_device()].initial_seed()


def get_rng_state(device: DeviceLike = "vk") -> torch.Tensor:
    """The generator's state, as bytes on the CPU. Later versions of torch-vk open it too."""
    return default_generators[index_of(device)].get_state()


def set_rng_state(new_state: torch.Tensor, device: DeviceLike = "vk") -> None:
    """Restores a state from `get_rng_state`."""
    # A checkpoint that was loaded with map_location="vk" has its state on the device.
    default_generators[index_of(device)].set_state(new_state.cpu().contiguous())


def get_rng_state_all() -> list[torch.Tensor]:
    """Each device's state, in their order."""
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    """Restores the states from `get_rng_state_all`."""
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
