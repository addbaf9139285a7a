"""Brings together the launches of an operator over lists, or of an optimizer's step. Each tensor's work has
been fused by itself, and launches of one program then become one."""

import itertools
from collections.abc import Iterator
from typing import Any

from torch._inductor import scheduler
from torch._inductor.virtualized import V

from torch_vk._patches.patching import Function, wrap
from torch_vk.compile.draws import draws
from torch_vk.compile.loops import are_equal
from torch_vk.compile.state import current_options


def may_wait(node: Any) -> bool:
    """Others would keep their operands in memory meanwhile, and seldom share a program."""
    is_loop = isinstance(node, scheduler.SchedulerNode | scheduler.FusedSchedulerNode)
    if not is_loop or node.is_template() or node.is_reduction() or node.get_device().type != "vk":
        return False
    origins = (it for member in node.get_nodes() for it in member.node.get_origins())
    updates = any(it.get_mutations() for it in node.get_outputs())
    return updates or are_equal(node.group[1][0], 1) or any("_foreach_" in str(it.target) for it in origins)


def _is_host_arithmetic(node: Any) -> bool:
    """Such as on an optimizer's count of steps."""
    device, operation = node.get_device(), node.node
    if device is None or device.type != "cpu" or operation is None:
        return False
    in_order = node.has_side_effects() or draws(getattr(operation, "op_overload", None))
    return not in_order and not operation.get_unbacked_symbol_defs()


def _by_depth(nodes: list[Any]) -> list[Any]:
    """Nodes of one depth do not depend on each other."""
    depths: dict[str, int] = {}
    for node in nodes:
        depth = 1 + max((depths.get(it, 0) for it in node.ancestors), default=0)
        depths |= dict.fromkeys(node.get_operation_names(), depth)
    return sorted(nodes, key=lambda it: (depths[next(iter(it.get_operation_names()))], may_wait(it)))


def _brought_together(nodes: list[Any]) -> Iterator[Any]:
    for movable, run in itertools.groupby(nodes, lambda it: may_wait(it) or _is_host_arithmetic(it)):
        yield from (_by_depth if movable else list)(list(run))


class Waiting:
    """Launches that are not yet written down."""

    def __init__(self) -> None:
        self._calls: dict[str, list[str]] = {}  # by kernel
        self._names: set[str] = set()

    def add(self, node: Any, kernel: str, arguments: str) -> None:
        if not self._names.isdisjoint(node.ancestors):
            self.write()
        self._calls.setdefault(kernel, []).append(arguments)
        self._names |= set(node.get_operation_names())

    def write(self) -> None:
        for kernel, calls in self._calls.items():
            line = f"{kernel}({calls[0]})" if len(calls) == 1 else f"{kernel}.run_all([{', '.join(calls)}])"
            V.graph.wrapper_code.writeline(line)
        self._calls, self._names = {}, set()


def install() -> None:
    @wrap(scheduler.Scheduler, "compute_last_usage")
    def settle_the_order(original: Function, schedule: Any) -> None:
        if current_options.get() is not None:
            schedule.nodes = list(_brought_together(schedule.nodes))
        original(schedule)
