"""Turns a user's function of single numbers into a program, which an engine calls within its own kernel. The
function runs once on tensors without dims or data, and each operator that it reaches becomes a formula."""

import contextlib
import functools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from torch_vk import _C
from torch_vk.compile.formulas import Operand, describe_call, find_formula
from torch_vk.compile.program import Instruction, Instructions, Slot

aten = torch.ops.aten

_MOST_COST = 20000  # in simple operations; a kernel repeats the function for each number that a thread holds
_SAME_NUMBER = "alias clone detach expand view _unsafe_view _to_copy convert_element_type".split()
_FILLS = {"zeros": 0, "ones": 1, "new_zeros": 0, "new_ones": 1, "zeros_like": 0, "ones_like": 1, "zero": 0}
_FILLS_WITH_LAST = "full new_full full_like scalar_tensor".split()
# No result of these on integers is larger than the sum of their operands.
_GROW_SLOWLY = """
    add sub rsub neg abs maximum minimum clamp clamp_min clamp_max floor_divide remainder fmod
    eq ne lt le gt ge
""".split()


class NoFormulaError(Exception):
    """The function does something that no kernel can do to single numbers."""


@dataclass(frozen=True)
class _Part:
    """Of a captured tensor, by its first indices."""

    tensor: int
    indices: tuple[Slot, ...]


class Tracer(TorchDispatchMode):
    def __init__(self, captured: Sequence[Tensor] = ()) -> None:
        super().__init__()
        self.learned: list[tuple[int, Slot, Tensor]] = []  # a captured tensor, an offset in it, the element
        self._program = Instructions()
        self._captured = captured
        self._known: dict[int, tuple[Tensor, Slot | _Part]] = {}  # by storage, which views share
        self._bounds: dict[Slot, int] = {}  # of int64 numbers that are computed in int32
        self._arguments = 0

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        with (
            _disable_current_modes(),
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autograd.set_multithreading_enabled(False),
            _Indexing(self),
            self,
        ):
            try:
                yield
            except (RuntimeError, TypeError, IndexError) as error:  # it needs dims, or Python's numbers
                raise NoFormulaError(str(error)) from error

    def argument(self, dtype: torch.dtype, bound: int | None = None) -> Tensor:
        slot = self._program.add("given", torch.int32 if bound else dtype, at=self._arguments)
        self._arguments += 1
        if bound:
            self._bounds[slot] = bound
        return self._stand_in(slot, dtype)

    def captured(self) -> list[Tensor]:
        return [self._part(_Part(number, ())) for number in range(len(self._captured))]

    def text(self, results: Sequence[Tensor | Slot]) -> str:
        """What `load` takes, in any process."""
        slots = [self._slot(it) if isinstance(it, Tensor) else it for it in results]
        instructions = self._program.instructions
        formulas = filter(None, (find_formula(it.call) for it in instructions if it.call))
        if (cost := sum(it.cost for it in formulas)) > _MOST_COST:
            raise NoFormulaError("it would take too long to compile")
        return json.dumps([instructions, [it.number for it in slots], cost], default=str)

    def index(self, tensor: Tensor, indices: Sequence[Any]) -> Tensor:
        part = self._entry(tensor)
        if not isinstance(part, _Part) or not all(_is_index(it) for it in indices):
            raise NoFormulaError("only single integers may index, and only a captured tensor")
        slots = (self._operand(it, torch.int64) for it in indices)
        return self._part(_Part(part.tensor, (*part.indices, *slots)))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = dict(kwargs or {}), func.overloadpacket.__name__.removesuffix("_")
        if name in ("lift_fresh", "lift_fresh_copy") and args[0].dim() == 0:
            return self._stand_in(self._operand(args[0].item(), args[0].dtype), args[0].dtype)
        if "device" in kwargs:
            kwargs["device"] = torch.device("meta")
        result = func(*args, **kwargs)
        if not isinstance(result, Tensor) or result.dim() > 0 or result.is_conj() or result.is_neg():
            raise NoFormulaError(f"{func} gives no single number")
        slot = self._record(name, func._overloadname, args, kwargs, result.dtype)
        if slot not in self._bounds or result.dtype != torch.int64:
            slot = self._program.cast(slot, result.dtype)
        self._known[result.untyped_storage()._cdata] = result, slot
        return result

    def _record(
        self, name: str, overload: str, args: Any, kwargs: dict[str, Any], dtype: torch.dtype
    ) -> Slot:
        if name in _SAME_NUMBER and overload != "dtype":
            return self._slot(args[0])
        if name in _FILLS:
            return self._operand(_FILLS[name], dtype)
        if name in (*_FILLS_WITH_LAST, "fill"):
            return self._operand(args[-1], dtype)
        if name in ("where", "masked_fill"):
            condition, *choices = args if name == "where" else (args[1], args[2], args[0])
            slots = (self._program.cast(self._operand(it, dtype), dtype) for it in choices)
            return self._program.add("select", dtype, self._slot(condition), *slots)
        return self._apply(name, overload, args, kwargs, dtype)

    def _apply(self, name: str, overload: str, args: Any, kwargs: dict[str, Any], dtype: torch.dtype) -> Slot:
        given = [it for it in tree_leaves((args, kwargs)) if it is not None]
        if not all(isinstance(it, Tensor | int | float | str) for it in given):
            raise NoFormulaError(f"{name} has an argument that is no number")
        bound = self._bound_of(name, given) if not kwargs else None
        narrow = bound is not None or dtype.is_floating_point  # which a conversion does not notice

        def describe(tensor: Tensor) -> Operand:
            return Operand(torch.int32 if narrow and self._slot(tensor) in self._bounds else tensor.dtype)

        call = describe_call(f"{name}.{overload}", *tree_map_only(Tensor, describe, (args, kwargs)))
        if not hasattr(getattr(aten, name, None), overload) or find_formula(call) is None:
            raise NoFormulaError(f"there is no formula for {name}")
        slot = self._program.apply(call, [self._slot(it) for it in given if isinstance(it, Tensor)])
        if bound is not None and dtype == torch.int64:
            self._bounds[slot] = bound
        return slot

    def _bound_of(self, name: str, operands: list[Any]) -> int | None:
        """Of the result, if int32 can compute it. GPUs are slow in int64."""
        bounds = [self._bounds.get(self._slot(it)) if isinstance(it, Tensor) else it for it in operands]
        if name not in _GROW_SLOWLY or not all(isinstance(it, int) for it in bounds):
            return None
        total = sum(abs(it or 0) for it in bounds)
        return total if total <= torch.iinfo(torch.int32).max else None

    def _operand(self, number: Any, dtype: torch.dtype) -> Slot:
        if isinstance(number, complex):
            raise NoFormulaError("a constant is complex")
        return self._slot(number) if isinstance(number, Tensor) else self._program.cast(number, dtype)

    def _entry(self, tensor: Tensor) -> Slot | _Part | None:
        return self._known.get(tensor.untyped_storage()._cdata, (None, None))[1]

    def _slot(self, tensor: Tensor) -> Slot:
        if not isinstance(slot := self._entry(tensor), Slot):
            raise NoFormulaError("it computes with a whole tensor")
        return slot

    def _stand_in(self, entry: Slot | _Part, dtype: torch.dtype, dims: int = 0) -> Tensor:
        with _disable_current_modes():
            tensor = torch.empty([2] * dims, dtype=dtype, device="meta")
        self._known[tensor.untyped_storage()._cdata] = tensor, entry
        return tensor

    def _part(self, part: _Part) -> Tensor:
        whole, add = self._captured[part.tensor], self._program.add
        if len(part.indices) > whole.dim():
            raise NoFormulaError("a tensor gets too many indices")
        if len(part.indices) < whole.dim():
            return self._stand_in(part, whole.dtype, whole.dim() - len(part.indices))
        sizes_at = 2 * sum(it.dim() for it in self._captured[: part.tensor])
        offset = position = self._program.cast(0, torch.int32)  # in its memory, and if it were contiguous
        for dim, index in enumerate(part.indices):
            size, stride = (add("index", None, at=sizes_at + dim + it) for it in (0, whole.dim()))
            checked = add("wrapped", None, index, size)
            offset = add("plus", None, offset, add("times", None, checked, stride))
            position = add("plus", None, add("times", None, position, size), checked)
        element = self._stand_in(add("load", whole.dtype, offset, tensor=part.tensor), whole.dtype)
        if whole.requires_grad:
            self.learned.append((part.tensor, position, element.requires_grad_()))
        return element


def _is_index(index: Any) -> bool:
    return index.dtype in (torch.int32, torch.int64) if isinstance(index, Tensor) else type(index) is int


class _Indexing(TorchFunctionMode):
    """PyTorch would read an index without dims on the host."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not Tensor.__getitem__:
            return func(*args, **(kwargs or {}))
        return self._tracer.index(args[0], args[1] if isinstance(args[1], tuple) else [args[1]])


@functools.cache
def load(text: str) -> _C.Function:
    listed, results, cost = json.loads(text)
    instructions = [
        Instruction(step, dtype and getattr(torch, dtype.removeprefix("torch.")), *others)
        for step, dtype, *others in listed
    ]
    return _C.Function(instructions, results, cost, find_formula)
