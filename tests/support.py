"""Sample data, and the comparison with the CPU that most tests are one call to."""

import os
import subprocess
import sys

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
COMPLEXES = [torch.complex64, torch.complex128]
DTYPES = [torch.bool, *INTEGERS, *FLOATS, *COMPLEXES]

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")

# PyTorch's default for doubles would let float32 arithmetic pass.
DOUBLE_TOLERANCE = {"rtol": 1e-12, "atol": 1e-13}


def slow_but(cases, *quick):
    """Parameters for a test, of which all but the quick ones are slow."""
    return [
        it if it in quick else pytest.param(*(it if isinstance(it, tuple) else [it]), marks=pytest.mark.slow)
        for it in cases
    ]


def sample(*shape, dtype=torch.float32, seed=0):
    """Seeded values: normal for inexact dtypes, and within ±100 for integers."""
    generator = torch.Generator().manual_seed(seed)
    if dtype.is_floating_point or dtype.is_complex:
        wide = torch.complex128 if dtype.is_complex else torch.float64
        return torch.randn(shape, dtype=wide, generator=generator).to(dtype)
    return (
        torch.randint(-100, 100, shape, generator=generator)
        .remainder(2 if dtype == torch.bool else 200)
        .sub(100 if dtype.is_signed else 0)
        .to(dtype)
    )


def twin(tensor, device):
    """A copy with the same strides, storage offset and lazy bits."""
    if tensor.layout != torch.strided:
        return tensor.to(device, copy=True)
    storage = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).to(device, copy=True)
    copy = torch.empty(0, dtype=tensor.dtype, device=device)
    copy.set_(storage.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())
    copy = copy.conj() if tensor.is_conj() else copy
    return copy._neg_view() if tensor.is_neg() else copy


def flat(tensors):
    return torch.cat([it.detach().cpu().flatten() for it in tensors])


def whole(*shape, dtype=torch.float32, seed=0):
    """Small integers, whose products every order of summation gets exactly."""
    values = sample(*shape, dtype=torch.int64, seed=seed).remainder(7) - 3
    return (values + 1j * values.flip(-1) if dtype.is_complex else values).to(dtype)


def assert_same(actual, expected, *, exact=False, **tolerance):
    """With `exact`, the signs of zeros count too. Any NaN matches any NaN."""
    for one, other in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        if not isinstance(other, torch.Tensor):
            assert one == other
            continue
        one, other = one.detach().cpu(), other.detach().cpu()
        doubles = DOUBLE_TOLERANCE if other.dtype in (torch.float64, torch.complex128) else {}
        bounds = {"rtol": 0, "atol": 0} if exact else tolerance or doubles
        torch.testing.assert_close(one, other, equal_nan=True, **bounds)
        if exact and other.is_floating_point() and other.layout == torch.strided:
            assert torch.equal(one[other == 0].signbit(), other[other == 0].signbit()), (
                "a zero's sign differs"
            )


def check(function, *args, grad=False, **comparison):
    """Compares results, the arguments afterwards, and with `grad` the gradients, on vk and the CPU."""

    def run(device):
        moved = tree_map_only(torch.Tensor, lambda tensor: twin(tensor, device), args)
        tensors = [leaf for leaf in tree_leaves(moved) if isinstance(leaf, torch.Tensor)]
        leaves = [t.requires_grad_() for t in tensors if grad and (t.is_floating_point() or t.is_complex())]
        results = function(*moved)
        outputs = [r for r in tree_leaves(results) if isinstance(r, torch.Tensor) and r.requires_grad]
        weights = [sample(*r.shape, dtype=r.dtype, seed=99).to(device) for r in outputs]
        gradients = torch.autograd.grad(outputs, leaves, weights, allow_unused=True) if grad else ()
        return results, tensors, gradients

    assert_same(run("vk"), run("cpu"), **comparison)


def assert_as_accurate(function, *args, grad=False, least=0.0):
    """Against float64, each result errs at most 4 times as much as the CPU's, or by `least` of its size."""

    def run(device, widen=False):
        moved = [(x.double() if widen and x.is_floating_point() else x).to(device, copy=True) for x in args]
        leaves = [x.requires_grad_() for x in moved if grad and x.is_floating_point()]
        result = function(*moved)
        weight = sample(*result.shape, dtype=args[0].dtype, seed=99).to(result)
        gradients = torch.autograd.grad(result, leaves, weight) if grad else ()
        return [x.detach().cpu().double() for x in (result, *gradients)]

    for ours, theirs, exact in zip(run("vk"), run("cpu"), run("cpu", widen=True), strict=True):
        assert (ours - exact).norm() <= max(4 * (theirs - exact).norm(), least * exact.norm())


def launches_of(function, *args):
    moved = tree_map_only(torch.Tensor, lambda tensor: twin(tensor, "vk"), args)
    before = torch.vk.launch_count()
    function(*moved)
    return torch.vk.launch_count() - before


def extra_memory(function, *args):
    """What a second call holds at most, beyond what is held already."""
    function(*args)
    torch.vk.reset_peak_memory_stats()
    held = torch.vk.memory_allocated()
    function(*args)
    return torch.vk.max_memory_allocated() - held


def submissions_of(function, *args):
    torch.vk.synchronize()
    before = torch.vk.stats()["submissions"]
    function(*args)
    torch.vk.synchronize()
    return torch.vk.stats()["submissions"] - before


def kernels_of(function, *args):
    """The names of the kernels that a second run launches. The first may also launch checks."""
    moved = tree_map_only(torch.Tensor, lambda tensor: twin(tensor, "vk"), args)
    function(*moved)
    with torch.profiler.profile() as profiler:
        function(*moved)
        torch.vk.synchronize()
    return [kernel.name for event in profiler.events() for kernel in event.kernels]


def run_python(script, **environment):
    """For what needs a process of its own. A variable given as None is unset."""
    merged = {name: value for name, value in {**os.environ, **environment}.items() if value is not None}
    command = [sys.executable, "-c", f"import torch, torch_vk\n{script}"]
    return subprocess.run(command, env=merged, capture_output=True, text=True, timeout=300, check=False)
