"""The default generators. Seeding them does not start Vulkan."""

from collections.abc import Iterable

import torch

from torch_vk import _C
from torch_vk.vk.devices import DeviceLike, current_device, device_count, index_of

default_generators = tuple(_C.default_generator(index) for index in range(_C.MOST_DEVICES))


def manual_seed(seed: int) -> None:
    default_generators[current_device()].manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    for generator in default_generators:
        generator.manual_seed(int(seed))


def seed() -> None:
    default_generators[current_device()].seed()


def seed_all() -> None:
    manual_seed_all(default_generators[0].seed())


def initial_seed() -> int:
    return default_generators[current_device()].initial_seed()


def get_rng_state(device: DeviceLike = "vk") -> torch.Tensor:
    return default_generators[index_of(device)].get_state()


def set_rng_state(new_state: torch.Tensor, device: DeviceLike = "vk") -> None:
    # A checkpoint that was loaded with map_location="vk" has its state on the device.
    default_generators[index_of(device)].set_state(new_state.cpu().contiguous())


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
