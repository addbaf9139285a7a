"""A user's Triton kernel in a compiled graph is launched as in eager mode, and not by Inductor's launcher."""

from typing import Any

import torch
from torch._higher_order_ops.triton_kernel_wrap import (
    triton_kernel_wrapper_functional,
    triton_kernel_wrapper_mutation,
)
from torch._inductor import ir
from torch._inductor.lowering import lowerings
from torch._inductor.virtualized import V
from torch._library.custom_ops import _maybe_get_opdef
from torch.utils._pytree import tree_map

TARGET = triton_kernel_wrapper_mutation


def may_be_in(module: torch.fx.GraphModule) -> bool:
    """Such a graph is not cached, since it names kernels by their numbers in this process."""

    def launches(target: Any) -> bool:
        if not isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            return target in (TARGET, triton_kernel_wrapper_functional)
        definition = _maybe_get_opdef(getattr(target, "_qualified_op_name", target))
        return bool(definition and definition._torch_dispatch_fns)

    parts = (it for it in module.modules() if isinstance(it, torch.fx.GraphModule))
    return any(launches(node.target) for it in parts for node in it.graph.nodes if node.op == "call_function")


class _Text(str):
    __repr__ = str.__str__


class _Call(ir.UserDefinedTritonKernel):
    settings: dict[str, Any]

    def codegen(self, wrapper: Any) -> None:
        def written(it: Any) -> Any:
            return _Text(it.codegen_reference() if isinstance(it, ir.IRNode) else wrapper.val_to_arg_str(it))

        arguments = {name: written(self.get_kwargs_value(name)) for name in self.settings["kwargs"]}
        changed = {"grid": tree_map(written, self.settings["grid"]), "kwargs": arguments}
        wrapper.writeline(
            f"torch.ops.higher_order.triton_kernel_wrapper_mutation(**{self.settings | changed!r})"
        )


def lower(**settings: Any) -> dict[str, Any]:
    written = lowerings[TARGET](**settings)
    call = V.graph.operations[-1]
    call.__class__, call.settings = _Call, settings
    return written
