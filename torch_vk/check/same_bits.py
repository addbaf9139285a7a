"""Emulated float64 gives the same bits on every driver, so a checksum can judge a new one exactly."""

import zlib
from collections.abc import Callable

import torch

COUNT = 4096

# Each formula, and the checksum that it has on lavapipe and on SwiftShader.
FORMULAS: dict[str, tuple[Callable[[torch.Tensor], torch.Tensor], int]] = {
    "arithmetic": (lambda x: ((x * x + x) / (x - 3)).abs().sqrt(), 0xE9554108),
    "exp": (torch.exp, 0x1AEC6CF4),
    "log": (lambda x: x.abs().log(), 0x03719637),
    "tan": (torch.tan, 0x70CD9797),
    "tanh": (torch.tanh, 0x6D9C45CE),
    "asin": (lambda x: (x / 16).asin(), 0x0F30E405),
    "pow": (lambda x: x.abs().pow(x), 0x15519755),
    "erfc": (torch.erfc, 0x464B314B),
}


def arguments() -> torch.Tensor:
    """Within ±16, and made by exact steps, so that every host has the same."""
    significands = torch.randint(-(2**53), 2**53, (COUNT,), generator=torch.Generator().manual_seed(0))
    return significands.double() / 2 ** (49 + torch.arange(COUNT) % 8)


def checksum(results: torch.Tensor) -> int:
    return zlib.crc32(results.cpu().numpy().tobytes())


def differing(device: str) -> list[str]:
    """The formulas whose bits are not the known ones. The device must emulate float64."""
    x = arguments().to(device)
    return [name for name, (formula, known) in FORMULAS.items() if checksum(formula(x)) != known]
