"""Every workload, one a line, with its goal."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from audit.models.architectures import (
    Attention,
    Call,
    DecoderBlock,
    FlexAttention,
    FluxBlock,
    GptBlock,
    GptHead,
    LlamaLayer,
    ResNet,
    UnetBlock,
)
from audit.models.gpus import GPUS
from audit.models.ideal import Ideal
from audit.works import BF16, F16, F32, F64, Work, empty


@dataclass(frozen=True)
class Workload:
    name: str
    target: float  # the estimated time over the ideal one
    megabytes: int  # the most that it may hold, so that copies of weights or of scores buy no speed
    build: Callable[[], nn.Module]
    dtype: torch.dtype = F16  # in training, autocast's
    compiled: bool = False
    trains: bool = False  # forward, backward and AdamW
    layout: torch.memory_format = torch.contiguous_format
    gpu: str = "rdna3"
    yardstick: str = ""  # an earlier workload, whose time the target then counts in place of the ideal

    def in_eager_mode(self) -> "Workload":
        """What a compiled workload must not be slower than."""
        return dataclasses.replace(self, name=f"{self.name}, in eager mode", compiled=False)

    def prepare(self) -> tuple[Work, Ideal]:
        with torch.device("meta"):
            model: Any = self.build()
        stored = F32 if self.trains and list(model.parameters()) else self.dtype
        model.to(stored, memory_format=self.layout).to_empty(device="vk")
        inputs = [empty(*shape, dtype=stored) for shape in model.inputs]
        inputs = [it.to(memory_format=self.layout) if it.dim() == 4 else it for it in inputs]
        casting = functools.partial(torch.autocast, "vk", self.dtype, self.dtype != stored)
        with torch.no_grad(), casting(), Ideal(GPUS[self.gpu]) as ideal:
            gradient = torch.empty_like(getattr(model, "plain", model)(*inputs))
        gradient = gradient if self.trains else None
        forward = torch.compile(model) if self.compiled else model
        if not self.trains:
            return torch.no_grad()(functools.partial(forward, *inputs)), ideal

        for it in inputs:
            it.requires_grad_(it.dim() < 4)  # all but images come from earlier layers
        parameters = list(model.parameters())
        optimizer = torch.optim.AdamW(parameters) if parameters else None
        update = optimizer and (torch.compile(optimizer.step) if self.compiled else optimizer.step)
        ideal.seconds = 3 * ideal.seconds + 28 * sum(it.numel() for it in parameters) / ideal.gpu.bandwidth
        ideal.multiply_adds *= 3

        def step() -> None:
            model.zero_grad()
            for it in inputs:
                it.grad = None
            with casting():
                result = forward(*inputs)
            result.backward(gradient)
            if update:
                update()

        return step, ideal


LAST, partial = torch.channels_last, functools.partial
PROMPT, TOKEN = partial(LlamaLayer, 1, 2048), partial(LlamaLayer, 1, 1, context=8192)
IMAGE_ATTENTION = partial(Attention, 1, 16384, 1, 512, causal=False)
MODELS = [
    Workload("Llama prompt, float16", 1.5, 900, PROMPT),
    Workload("Llama prompt, bfloat16, compiled", 1.65, 1000, PROMPT, BF16, compiled=True),
    Workload("Llama prompt, float16, RDNA2", 1.6, 900, PROMPT, gpu="rdna2"),
    Workload("Llama token, bfloat16, compiled", 1.15, 600, TOKEN, BF16, compiled=True),
    Workload("Llama token for 16 users, bfloat16", 1.45, 650, partial(LlamaLayer, 16, 1, context=1024), BF16),
    Workload("Flux block, bfloat16, compiled", 1.65, 1000, FluxBlock, BF16, compiled=True),
    Workload("SDXL block, compiled", 2.1, 400, UnetBlock, compiled=True),
    Workload("VAE block", 1.85, 1000, DecoderBlock),
    Workload("VAE block, compiled", 1.65, 850, DecoderBlock, compiled=True),
    Workload("VAE attention, one head of 512", 1.9, 450, IMAGE_ATTENTION),
    Workload("Attention step, heads of 128", 3.3, 300, partial(Attention, 2, 2048, 16, 128), trains=True),
    Workload("flex_attention, causal, compiled", 3.7, 100, FlexAttention, compiled=True),
    Workload("GPT-2 block step, dropout", 2.4, 650, partial(GptBlock, dropout=0.1), trains=True),
    Workload("GPT-2 block step, bfloat16", 2.8, 650, GptBlock, BF16, trains=True),
    Workload("GPT-2 block step, compiled", 1.9, 600, GptBlock, compiled=True, trains=True),
    Workload("GPT-2 head step, compiled", 1.8, 1900, GptHead, compiled=True, trains=True),
    Workload("ResNet-50 step", 4.3, 2200, ResNet, trains=True),
    Workload("ResNet-50 step, channels_last", 3.8, 2200, ResNet, trains=True, layout=LAST),
    Workload("float64 product", 0.6, 1000, partial(Call, F.linear, (4096, 4096), (4096, 4096)), F64),
]

# So that no kernel suits just one shape. These may take 15% longer, and hold as much more as they are larger.
QWEN = {"width": 3584, "key_width": 512, "hidden": 18944}
OTHER_SHAPES: dict[str, tuple[str, Callable[[], nn.Module], float]] = {
    "Llama prompt": ("Qwen2 7B, 1200 tokens", partial(LlamaLayer, 1, 1200, **QWEN), 1),
    "Llama token,": ("Qwen2 7B at 20000", partial(LlamaLayer, 1, 1, context=20000, **QWEN), 1.1),
    "Llama token for": ("24 users at 600", partial(LlamaLayer, 24, 1, context=600), 1),
    "Flux block": ("768 x 768", partial(FluxBlock, tokens=2816), 1),
    "VAE block": ("512 channels", partial(DecoderBlock, 512, 96), 1),
    "VAE attention": ("768 x 768", partial(Attention, 1, 9216, 1, 512, causal=False), 1),
    "Attention step": ("4096 tokens", partial(Attention, 1, 4096, 12, 128), 1),
    "GPT-2 block step, dropout": ("medium", partial(GptBlock, 1024, 0.1, batch=6), 1.1),
    "GPT-2 block step, bfloat16": ("medium", partial(GptBlock, 1024, batch=6), 1.1),
    "ResNet-50 step": ("24 images of 256", partial(ResNet, 24, 256), 1),
    "float64 product": ("3000 x 5000 x 2000", partial(Call, F.linear, (3000, 5000), (2000, 5000)), 1),
}
LEEWAY = 1.15

WORKLOADS = MODELS + [
    dataclasses.replace(
        it,
        name=f"{it.name} ({shape})",
        target=round(LEEWAY * it.target, 2),
        megabytes=round(size * it.megabytes),
        build=build,
    )
    for it in MODELS
    for start, (shape, build, size) in OTHER_SHAPES.items()
    if it.name.startswith(start)
]
