"""A few kernels of each kind, compared with the CPU."""

from collections.abc import Callable

import torch

from torch_vk import vk
from torch_vk.check import same_bits

Formula = Callable[[torch.Tensor], torch.Tensor]


def _gradient(x: torch.Tensor) -> torch.Tensor:
    (x.requires_grad_() * x).sum().backward()
    assert x.grad is not None
    return x.grad


# Name, dtype, formula and relative tolerance. The inputs are positive, so no result cancels.
CHECKS: list[tuple[str, torch.dtype, Formula, float]] = [
    ("strided copy", torch.uint8, lambda x: x.t()[1::3].contiguous(), 0),
    ("product", torch.int64, lambda x: x * (2**40 + 1), 0),
    ("product", torch.float16, lambda x: x * x, 0),
    ("product", torch.bfloat16, lambda x: x * x, 0),
    ("log", torch.float32, torch.log, 1e-6),
    ("sum", torch.float32, lambda x: x.sum(1), 1e-5),
    ("matmul", torch.float32, lambda x: x @ x.t(), 1e-5),
    ("gradient", torch.float32, _gradient, 0),
    ("subnormal product", torch.float64, lambda x: x * 1e-310, 0),
    ("log", torch.float64, torch.log, 1e-15),
]


def _difference(dtype: torch.dtype, formula: Formula, tolerance: float, device: str) -> str | None:
    values = (torch.arange(17 * 33, dtype=torch.float64).reshape(17, 33) / 7 + 2).to(dtype)
    fallbacks = vk.cpu_fallbacks()
    try:
        actual = formula(values.to(device)).cpu()
    except RuntimeError as error:
        return str(error).splitlines()[0]
    if vk.cpu_fallbacks() != fallbacks:
        return "fell back to the CPU"
    expected = formula(values)
    wrong = int((~torch.isclose(actual, expected, rtol=tolerance, atol=0)).sum())
    return f"{wrong} of {expected.numel()} values differ from the CPU's" if wrong else None


def failures(index: int) -> dict[str, str]:
    """What went wrong on this device, by the name of the check."""
    outcomes = {
        f"{str(dtype).removeprefix('torch.')} {name}": _difference(dtype, formula, tolerance, f"vk:{index}")
        for name, dtype, formula, tolerance in CHECKS
    }
    if "float64" in vk.get_device_capability(index)["emulated"] and not any(outcomes.values()):
        for name in same_bits.differing(f"vk:{index}"):
            outcomes[f"float64 {name}"] = "the bits differ from those of other drivers"
    return {name: problem for name, problem in outcomes.items() if problem}
