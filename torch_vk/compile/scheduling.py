"""Which of Inductor's loops may share a kernel, and the call that runs each group."""

import json
from collections.abc import Sequence
from typing import Any

import sympy
from torch._inductor import ir
from torch._inductor.codegen.common import BackendFeature
from torch._inductor.scheduler import BaseScheduling
from torch._inductor.utils import sympy_product
from torch._inductor.virtualized import V
from torch.utils._ordered_set import OrderedSet

from torch_vk.compile import batches
from torch_vk.compile.builder import Builder
from torch_vk.compile.formulas import find_formula
from torch_vk.compile.loops import Loop, are_equal
from torch_vk.compile.recorder import Recorder

_MOST_COST = 20000  # in simple operations; a driver's compilation grows with it
_MOST_EPILOGUE_COST = 200  # a product repeats it for each result that a thread holds
_MOST_FOLDS = 6  # each takes up to 2 KiB of workgroup memory
_MOST_ACCESSES = 48
_OPERATORS_IN_NAME = 4


def _cost(member: Any) -> float:
    blocks = (member._body.root_block, *member._body.subblocks.values())
    calls = [node.args[1] for block in blocks for node in block.graph.nodes if node.target == "vk_formula"]
    return sum(formula.cost for formula in map(find_formula, calls) if formula)


def _loops_fit(one: Any, other: Any) -> bool:
    if one.is_reduction() == other.is_reduction():
        return all(map(are_equal, one.group[1], other.group[1]))
    (count, _), (rows, length) = (
        it.group[1] for it in sorted((one, other), key=lambda it: it.is_reduction())
    )
    return are_equal(count, rows) or are_equal(count, rows * length)


def _races(members: list[Any]) -> bool:
    """The threads of a row, and the launches of a long one, would see each other's changes to a tensor.
    Not so if its old values reach only results for whole rows, such as running statistics, which one thread
    stores."""
    rows = next(it for it in members if it.is_reduction()).group[1][0]
    changed = {name for member in members for it in member.get_outputs() for name in it.get_mutations()}
    for member in sorted(members, key=lambda it: it.min_order):
        writes_to_one = any(it.get_mutations() for it in member.get_outputs())
        if writes_to_one or changed & {it.name for it in member.read_writes.reads}:
            if member.is_reduction() or not are_equal(member.group[1][0], rows):
                return True
            changed |= set(member.get_buffer_names())
    return False


def _name_of(builder: Builder) -> str:
    """Such as "fused_mul_add_sum", in the profiler and in errors."""
    parts = (
        json.loads(it.call)[0].partition(".")[0].removeprefix("_foreach_") if it.call else it.step
        for it in builder.instructions
        if it.call or it.step in ("sum", "prod", "max", "min", "argmax", "argmin")
    )
    return "_".join(["fused", *list(dict.fromkeys(parts))[:_OPERATORS_IN_NAME]])


def _may_end(product: Any, other: Any) -> bool:
    loops = [it for it in (*product.get_nodes(), *other.get_nodes()) if not it.is_template()]
    fits = not other.is_template() and not other.is_reduction() and _loops_fit(product, other)
    return fits and sum(map(_cost, loops)) <= _MOST_EPILOGUE_COST


def _room_for(result: ir.Buffer, epilogue: Sequence[Any], builder: Builder) -> ir.Buffer | None:
    """A new output of the epilogue that lies just as a product's result. The product needs somewhere to put
    that if it declines the epilogue, which then works in place."""
    tensor = builder.tensor(result.get_name())
    reads = [it for it in builder.instructions if it.step in ("input", "load") and it.tensor == tensor]
    if [it.step for it in reads] != ["input"]:
        return None
    alike = {
        builder.tensors[it.tensor] for it in builder.stores if it.offset is None and it.at == reads[0].at
    }
    outputs = (it.node for member in epilogue for it in member.get_outputs() if not it.get_mutations())
    for it in outputs:
        is_new = it.get_name() in alike and isinstance(it.get_layout(), ir.FixedLayout)
        if is_new and it.get_dtype() == result.get_dtype() and are_equal(it.get_numel(), result.get_numel()):
            return it
    return None


class Scheduling(BaseScheduling):
    def __init__(self, scheduler: Any) -> None:
        super().__init__(scheduler)
        self._waiting = batches.Waiting()

    def get_backend_features(self, device: Any) -> OrderedSet[BackendFeature]:
        return OrderedSet([BackendFeature.REDUCE_TO_SINGLE_ELEMENT])

    def group_fn(self, sizes: Sequence[Sequence[sympy.Expr]]) -> tuple[sympy.Expr, ...]:
        return tuple(V.graph.sizevars.simplify(sympy_product(it)) for it in sizes)

    def can_fuse_vertical(self, one: Any, other: Any) -> bool:
        members = [*one.get_nodes(), *other.get_nodes()]
        folds = sum(member.is_reduction() for member in members)
        accesses = {it for node in (one, other) for it in node.read_writes.reads_and_writes()}
        if one.is_template() or other.is_template():
            return _may_end(one, other) and len(accesses) <= _MOST_ACCESSES
        return (
            _loops_fit(one, other)
            and not (folds > 0 and _races(members))
            and folds <= _MOST_FOLDS
            and len(accesses) <= _MOST_ACCESSES
            and sum(map(_cost, members)) * (folds + 1) <= _MOST_COST
        )

    def can_fuse_horizontal(self, one: Any, other: Any) -> bool:
        return not one.is_template() and not other.is_template() and self.can_fuse_vertical(one, other)

    def codegen_node(self, node: Any) -> None:
        builder = self._record(node.get_nodes())
        if not builder.stores:
            return
        kernel, arguments = V.graph.wrapper_code.fused_kernel(_name_of(builder), builder)
        if not batches.may_wait(node):
            self._waiting.write()
        self._waiting.add(node, kernel, arguments)
        if not batches.may_wait(node):
            self.flush()
            self.free_buffers_in_scheduler()

    def codegen_template(self, product: Any, epilogue: Sequence[Any], prologue: Sequence[Any]) -> None:
        self.flush()
        line, result, room = product.node.code(), product.node.get_name(), None
        if epilogue and (builder := self._record(epilogue)).stores:
            names = OrderedSet(it.get_name() for it in (product, *epilogue))
            kept = not self.scheduler.can_buffer_be_removed_through_fusion(result, names)
            room = None if kept else _room_for(product.node, epilogue, builder)
            place = builder.tensor(result)
            kernel, arguments = V.graph.wrapper_code.fused_kernel(_name_of(builder), builder)
            line = f"{kernel}.run_after(lambda: {line}, {place}, {kept}, {arguments})"
        if room is None:
            product.mark_run()
        else:
            view = ir.ReinterpretView(data=ir.StorageBox(room), layout=product.node.get_layout())
            V.graph.wrapper_code.writeline(f"{result} = {view.codegen_reference()}")
        V.graph.wrapper_code.writeline(line)
        self.free_buffers_in_scheduler()

    def _record(self, members: Sequence[Any]) -> Builder:
        names = OrderedSet(member.get_name() for member in members)
        rows, length = max(members, key=lambda it: it.is_reduction()).group[1]
        builder = Builder(Loop(rows, length, members))
        recorder = Recorder(builder, self.scheduler.mutation_real_name)
        for member in members:
            for buffer in member.get_buffer_names():
                if self.scheduler.can_buffer_be_removed_through_fusion(buffer, names):
                    V.graph.removed_buffers.add(buffer)
            member.mark_run()
            recorder.per_row = builder.loop.is_per_row(member)
            with V.set_ops_handler(recorder):
                member._body(*builder.loop.variables_of(member))
        return builder

    def codegen_sync(self) -> None:
        self.flush()
        V.graph.wrapper_code.writeline(V.graph.device_ops.synchronize())

    def flush(self) -> None:
        self._waiting.write()
