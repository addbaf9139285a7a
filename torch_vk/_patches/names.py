"""Which device names mean "vk"."""

from typing import Any

import torch

aliases: set[str] = set()  # filled by redirection


def translate(value: Any) -> Any:
    """A name or device with "vk" in place of an alias. Anything else comes back as it is."""
    if isinstance(value, torch.device):
        return torch.device("vk", value.index) if value.type in aliases else value
    if isinstance(value, str):
        kind, colon, index = value.partition(":")
        return f"vk{colon}{index}" if kind in aliases else value
    return value


def means_vk(value: Any) -> bool:
    return isinstance(value, str | torch.device) and str(translate(value)).partition(":")[0] == "vk"
