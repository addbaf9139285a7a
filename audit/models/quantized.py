"""A layer of Llama 3 8B's with packed weights."""

from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F

from audit import ggml
from audit.models.architectures import Call
from audit.models.gpus import GPUS
from audit.models.ideal import Ideal
from audit.models.workloads import Workload
from audit.works import F16, F32, Work, empty

DEPTH, LINES, PROMPT = 4096, 14336, 512
NF4_GROUP = 64
# ggml's number for the format, and the bytes of 256 weights' codes.
FORMATS = {"Q4_K": (12, 144), "Q8_0": (8, 272), "nf4": (None, 128)}


@dataclass(frozen=True)
class PackedLayer(Workload):
    format: str = ""
    tokens: int = 1

    def prepare(self) -> tuple[Work, Ideal]:
        codes = empty(LINES, DEPTH // 256 * FORMATS[self.format][1], dtype=torch.uint8)
        scales = [empty(LINES * DEPTH // NF4_GROUP, dtype=F32)] if self.format == "nf4" else []
        ideal = Ideal(gpu := GPUS[self.gpu])
        ideal.multiply_adds = self.tokens * LINES * DEPTH
        reading = sum(it.nbytes for it in (codes, *scales)) / gpu.bandwidth
        ideal.seconds = max(reading, ideal.multiply_adds / (gpu.peaks[2] * 2 * gpu.units * gpu.hertz))
        arguments = empty(self.tokens, DEPTH, dtype=F16), self.format, codes, scales, NF4_GROUP, None, None
        return partial(torch.ops.torch_vk.packed_linear, *arguments), ideal


_DENSE = Workload(
    f"float16 layer, {PROMPT} tokens", 1.5, 150, partial(Call, F.linear, (PROMPT, DEPTH), (LINES, DEPTH))
)
_PACKED = [
    PackedLayer(
        f"{name} layer, {label}",
        target,
        100,
        torch.nn.Module,
        yardstick=yardstick,
        format=name,
        tokens=tokens,
    )
    for label, tokens, target, yardstick in (
        ("one token", 1, 1.3, ""),
        (f"{PROMPT} tokens", PROMPT, 1.25, _DENSE.name),
    )
    for name in FORMATS
]
OURS = [_DENSE, *_PACKED]
THEIRS = {
    it.name: partial(ggml.linear, ggml.FLOAT32, number, it.tokens, DEPTH, LINES)
    for it in _PACKED
    if (number := FORMATS[it.format][0])
}
