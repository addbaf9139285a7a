"""What a compiled module calls while it runs."""

from typing import Any

import torch
from torch._C._dynamo.guards import assert_size_stride

from torch_vk import _C
from torch_vk._patches.patching import Function
from torch_vk.compile.formulas import find_formula
from torch_vk.compile.program import Instruction, Store


def fused_kernel(
    name: str, rank: int, along: int, instructions: list[Instruction], stores: list[Store]
) -> _C.FusedKernel:
    return _C.FusedKernel(name, rank, along, instructions, stores, find_formula)


def with_cpu_numbers(call: Function, places: list[int], counts: bool) -> Function:
    """For a graph with CPU tensors without dims among its arguments, which a capture would freeze."""

    def watch(args: list[Any]) -> Any:
        if counts:
            _C.refuse_in_capture("counts on the CPU, as an optimizer without capturable=True does")
        if _C.is_capturing():
            for place in places:
                _C.freeze_in_capture(args[place])
        return call(args)

    return watch


def conform(tensor: torch.Tensor, sizes: tuple[int, ...], strides: tuple[int, ...], *details: Any) -> None:
    """Gives an operator's result the strides that were traced. Ours are the CPU's, which may differ."""
    try:
        assert_size_stride(tensor, sizes, strides)
    except AssertionError:
        if tensor.shape == sizes:
            with torch._C._AutoDispatchBelowADInplaceOrView():
                tensor.set_(tensor.new_empty_strided(sizes, strides).copy_(tensor))
        # Devices differ in what an operator leaves for its own gradient.
        elif tensor.numel() > 0 and 0 not in sizes and "_embedding_bag" not in str(details):
            raise
