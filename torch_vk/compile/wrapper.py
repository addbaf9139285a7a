"""The Python module that Inductor writes for a graph, and keeps in its cache."""

from typing import Any

import torch
from torch._inductor import ir
from torch._inductor.codegen.wrapper import PythonWrapperCodegen, SubgraphPythonWrapperCodegen
from torch._inductor.virtualized import V
from torch.utils._pytree import tree_leaves

from torch_vk.compile.builder import Builder
from torch_vk.compile.state import current_options

_HEADER = """
from torch_vk._C import convolve_into, empty_strided as empty_strided_vk, multiply_widened
from torch_vk.compile.program import Instruction, Store
from torch_vk.compile.replay import Replayed
from torch_vk.compile.runtime import conform, fused_kernel, with_cpu_numbers
assert_size_stride = assert_tensor_metadata = conform
"""


def _sole_device(module: torch.fx.GraphModule) -> torch.device | None:
    """If all of the graph's work is on one device, and none of it objects to being replayed."""
    nodes = [
        node for it in module.modules() if isinstance(it, torch.fx.GraphModule) for node in it.graph.nodes
    ]
    devices = {
        it.device for it in tree_leaves([node.meta.get("val") for node in nodes]) if torch.is_tensor(it)
    }
    objects = any(torch.Tag.cudagraph_unsafe in getattr(node.target, "tags", ()) for node in nodes)
    return devices.pop() if len(devices) == 1 and not objects else None


def _is_cpu_number(argument: Any) -> bool:
    return (
        isinstance(argument, ir.TensorBox) and argument.get_device().type == "cpu" and not argument.get_size()
    )


class _CallsKernels(PythonWrapperCodegen):
    def make_allocation(
        self,
        name: str,
        device: torch.device,
        dtype: torch.dtype,
        shape: Any,
        stride: Any,
        *args: Any,
        **kwargs: Any,
    ) -> str:
        if device.type != "vk":
            return super().make_allocation(name, device, dtype, shape, stride, *args, **kwargs)
        layout = ", ".join(map(self.codegen_python_shape_tuple, (shape, stride)))
        return f"{name} = empty_strided_vk({layout}, {dtype}, {-1 if device.index is None else device.index})"

    def fused_kernel(self, name: str, builder: Builder) -> tuple[str, str]:
        """Its name in the module, and the arguments of this call."""
        loop = builder.loop
        stores = sorted(builder.stores, key=lambda it: it.tensor)  # so that like programs are equal
        lines = "".join(f"    {it!r},  # {number}\n" for number, it in enumerate(builder.instructions))
        source = f"fused_kernel({name!r}, {len(loop.sizes)}, {loop.along:#b}, [\n{lines}], {stores!r})"
        if source not in self.src_to_kernel:
            self.src_to_kernel[source] = f"{name}_{self.next_kernel_suffix()}"
            self.define_kernel(self.src_to_kernel[source], source)
        numbers = map(self.codegen_python_shape_tuple, (builder.integers, builder.reals))
        return self.src_to_kernel[source], f"([{', '.join(builder.tensors)}], {', '.join(numbers)})"


class _SubgraphWrapper(_CallsKernels, SubgraphPythonWrapperCodegen):
    pass


class Wrapper(_CallsKernels):
    @staticmethod
    def create(is_subgraph: bool, *subgraph: Any) -> PythonWrapperCodegen:
        return _SubgraphWrapper(*subgraph) if is_subgraph else Wrapper()

    def write_header(self) -> None:
        super().write_header()
        self.header.splice(_HEADER)

    def codegen_input_size_asserts(self) -> None:
        """Dynamo's guards have checked them, or the forward graph has."""

    def generate_end(self, result: Any) -> None:
        mutated = list(V.graph.mutated_input_idxs)
        if numbers := [n for n, it in enumerate(V.graph.graph_inputs.values()) if _is_cpu_number(it)]:
            counts = not set(numbers).isdisjoint(mutated)
            result.writeline(f"call = with_cpu_numbers(call, {numbers}, counts={counts})")
        options = current_options.get()
        if options and options.replays and (device := _sole_device(V.graph.module)):
            strided = any("as_strided" in str(it.target) for it in V.graph.module.graph.nodes)
            result.writeline(
                f"call = Replayed(call, {device.index}, mutated={mutated}, reads_storages={strided})"
            )
