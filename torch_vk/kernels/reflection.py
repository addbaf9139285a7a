"""What a shader asks for, read from the SPIR-V that shaderc disassembles."""

import math
from collections import defaultdict
from dataclasses import dataclass

import torch

_STEPS_OF_A_POINTER = ("OpAccessChain", "OpInBoundsAccessChain", "OpPtrAccessChain", "OpCopyObject")


@dataclass(frozen=True)
class Member:
    """One of the push constants: numbers, or a reference to a buffer."""

    name: str
    offset: int
    dtype: torch.dtype | None  # of a buffer's elements, None if they differ
    count: int  # of its numbers; 0 for a buffer
    writes: bool = False
    alignment: int = 1


class Reflection:
    def __init__(self, assembly: str) -> None:
        self._definitions: dict[str, list[str]] = {}
        self._statements: dict[str, list[list[str]]] = defaultdict(list)
        lines = [it.split() for it in assembly.splitlines() if it.strip() and not it.lstrip().startswith(";")]
        for words in lines:
            if words[1:2] == ["="]:
                self._definitions[words[0]], words = words[2:], words[2:]
            self._statements[words[0]].append(words[1:])
        self.length = len(lines)
        self.has_loops = bool(self._statements["OpLoopMerge"])
        self.capabilities = {it[0] for it in self._statements["OpCapability"]}
        decorations = [it[1:] for it in self._statements["OpDecorate"]]
        self.has_descriptors = any(it[0] == "Binding" for it in decorations)
        self.reads_group_count = ["BuiltIn", "NumWorkgroups"] in decorations
        modes = (it[2:] for it in self._statements["OpExecutionMode"] if it[1] == "LocalSize")
        self.local_size = tuple(map(int, next(modes)))
        self.shared_bytes = sum(map(self._bytes_of, self._variables("Workgroup")))
        self.members = [
            self._member(block, number)
            for block in self._variables("PushConstant")
            for number in range(len(self._definitions[block]) - 1)
        ]

    def _variables(self, storage: str) -> list[str]:
        """Their types."""
        return [self._definitions[it[0]][2] for it in self._statements["OpVariable"] if it[1] == storage]

    def _bytes_of(self, name: str) -> int:
        kind, *rest = self._definitions[name]
        if kind == "OpTypeStruct":
            return sum(map(self._bytes_of, rest))
        if kind in ("OpTypeVector", "OpTypeMatrix", "OpTypeArray"):
            return self._bytes_of(rest[0]) * int(self._definitions.get(rest[1], rest)[-1])
        return int(rest[0]) // 8 if kind in ("OpTypeInt", "OpTypeFloat") else 4

    def _dtypes_in(self, name: str) -> set[torch.dtype | None]:
        kind, *rest = self._definitions[name]
        if kind == "OpTypeFloat":
            return {getattr(torch, f"float{rest[0]}")}
        if kind == "OpTypeInt":
            return {getattr(torch, f"{'int' if rest[1] == '1' else 'uint'}{rest[0]}")}
        if kind == "OpTypePointer":
            return {None}
        return set().union(*map(self._dtypes_in, rest if kind == "OpTypeStruct" else rest[:1]))

    def _said_of(self, statement: str, block: str, number: int) -> list[list[str]]:
        return [it[2:] for it in self._statements[statement] if it[:2] == [block, str(number)]]

    def _member(self, block: str, number: int) -> Member:
        name, type_name = (
            self._said_of("OpMemberName", block, number)[0][0].strip('"'),
            self._definitions[block][1 + number],
        )
        offset = next(
            int(it[1]) for it in self._said_of("OpMemberDecorate", block, number) if it[0] == "Offset"
        )
        kind, *rest = self._definitions[type_name]
        if kind != "OpTypePointer":
            dtype, *others = self._dtypes_in(type_name)
            is_dense = kind != "OpTypeArray" or self._definitions[rest[0]][0] in ("OpTypeInt", "OpTypeFloat")
            if dtype is None or others or kind in ("OpTypeStruct", "OpTypeMatrix") or not is_dense:
                raise ValueError(
                    f"compile_shader: {name} must be a buffer reference, a number, a vector or an array"
                )
            return Member(name, offset, dtype, self._bytes_of(type_name) // dtype.itemsize)
        fields, dtypes = range(len(self._definitions[rest[1]]) - 1), self._dtypes_in(rest[1])
        writes = not all(["NonWritable"] in self._said_of("OpMemberDecorate", rest[1], it) for it in fields)
        return Member(
            name, offset, dtypes.pop() if len(dtypes) == 1 else None, 0, writes, self._alignment_of(type_name)
        )

    def _alignment_of(self, reference: str) -> int:
        """The most that an access through a reference of this type assumes."""
        accesses = [(it[1], it[2:]) for it in self._statements["OpLoad"]] + [
            (it[0], it[2:]) for it in self._statements["OpStore"]
        ]
        most = 1
        for pointer, operands in accesses:
            while self._definitions[pointer][0] in _STEPS_OF_A_POINTER:
                pointer = self._definitions[pointer][2]
            if self._definitions[pointer][1] == reference and operands and "Aligned" in operands[0]:
                most = math.lcm(most, int(operands[1]))
        return most
