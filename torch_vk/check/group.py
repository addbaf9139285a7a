"""Runs one group in this process, and prints a line for each failure."""

import sys
import warnings
from collections.abc import Iterator

import torch
from torch.utils._pytree import tree_leaves

from torch_vk.check.cases import GROUPS, Case

# A result may err by so many times the CPU's error, or by so many roundings.
MOST_TIMES_CPU = 4
MOST_ROUNDINGS = {torch.float16: 1, torch.bfloat16: 1, torch.float32: 16, torch.float64: 256}


def sample(shape: tuple[int, ...], dtype: torch.dtype, seed: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(seed)
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(shape, dtype=dtype, generator=generator)
    return torch.randint(-100, 100, shape, generator=generator).to(dtype)


def widened(x: torch.Tensor) -> torch.Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float64)) if x.is_floating_point() or x.is_complex() else x


def results_of(case: Case, device: str, widen: bool = False) -> list[torch.Tensor]:
    def prepared(shape: tuple[int, ...], seed: int) -> torch.Tensor:
        x = sample(shape, case.dtype, seed)
        return (widened(x) if widen else x).to(device)

    inputs = [prepared(shape, seed).requires_grad_(case.gradients) for seed, shape in enumerate(case.shapes)]
    results = tree_leaves(case.function(*inputs))
    if case.gradients:
        results += torch.autograd.grad(results, inputs, [prepared(it.shape, -1) for it in results])
    return [result.detach().cpu() for result in results]


def faults_of(case: Case) -> Iterator[str]:
    runs = results_of(case, "vk"), results_of(case, "cpu"), results_of(case, "cpu", widen=True)
    for ours, theirs, exact in zip(*runs, strict=True):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            yield f"a {ours.dtype} result of shape {list(ours.shape)}"
        elif not (ours.is_floating_point() or ours.is_complex()):
            if not torch.equal(ours, theirs):
                yield f"{int((ours != theirs).sum())} of {ours.numel()} values differ"
        else:
            error, cpu_error = ((widened(it) - widened(exact)).abs().max() for it in (ours, theirs))
            rounding = torch.finfo(ours.dtype).eps * exact.abs().max()
            if not error <= max(MOST_TIMES_CPU * cpu_error, MOST_ROUNDINGS[ours.real.dtype] * rounding):
                yield f"an error of {error:.2g}, where the CPU's is {cpu_error:.2g}"


def main(name: str) -> int:
    warnings.filterwarnings("error", "vk: the fast path")
    found = 0
    for case in GROUPS[name]:
        try:
            faults = list(faults_of(case))
        except (RuntimeError, UserWarning) as error:
            faults = [str(error).splitlines()[0]]
        for fault in faults:
            print(f"{case.name}: {fault}", flush=True)
        found += len(faults)
    return int(found > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
