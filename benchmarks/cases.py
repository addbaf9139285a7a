"""What is timed. Each case builds its data on a device from a fixed seed, and returns the work."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

sys.path.append(str(Path(__file__).parents[1] / "examples"))

Work = Callable[[], torch.Tensor]


@dataclass(frozen=True)
class Sizes:
    elements: int
    matrix: int
    batch: int
    full_models: bool


GPU_SIZES = Sizes(elements=2**26, matrix=4096, batch=8, full_models=True)
SOFTWARE_SIZES = Sizes(elements=2**22, matrix=512, batch=2, full_models=False)


@dataclass(frozen=True)
class Case:
    name: str
    prepare: Callable[[str, Sizes], Work]
    target: float | None  # vk's time over CUDA's on an H100 or H200
    float64: str = ""  # "native" or "emulated", for a row that needs vk's doubles to be so
    calls: int = 1  # operators in one run of the work
    tolerance: float = 1e-4
    host_only: bool = False  # stop the clock when the work is queued
    memory_target: float | None = None


def noise(*shape: int, dtype: torch.dtype = torch.float32, seed: int = 0) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed)).to(dtype)


def on_rows(
    function: Callable[..., torch.Tensor], operands: int = 1, dtype: torch.dtype = torch.float32
) -> Callable:
    def prepare(device: str, sizes: Sizes) -> Work:
        rows = (noise(sizes.elements // 4096, 4096, dtype=dtype, seed=seed) for seed in range(operands))
        return partial(function, *(each.to(device) for each in rows))

    return prepare


def transposing_copy(device: str, sizes: Sizes) -> Work:
    side = round(sizes.elements**0.5)
    return noise(side, side).to(device).t().contiguous


def upload(dtype: torch.dtype, device: str, sizes: Sizes) -> Work:
    return partial(noise(sizes.elements, dtype=torch.float64).to, device, dtype, copy=True)


def matmul(dtype: torch.dtype, device: str, sizes: Sizes) -> Work:
    left, right = (noise(sizes.matrix, sizes.matrix, dtype=dtype, seed=seed).to(device) for seed in (0, 1))
    return lambda: left @ right


def tiny_chain(device: str, sizes: Sizes) -> Work:
    step = noise(4).to(device)

    def work() -> torch.Tensor:
        total = step
        for _ in range(1000):
            total = total + step
        return total

    return work


def tiny_read(device: str, sizes: Sizes) -> Work:
    x = noise(1).to(device)
    return lambda: torch.tensor([(x + x).item() for _ in range(100)])


def c51_step(device: str, sizes: Sizes) -> Work:
    from c51_cartpole import BATCH, Agent

    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    before, after = rng.normal(size=(2, BATCH, 4))
    return partial(Agent(device).learn, [before, rng.integers(2, size=BATCH), *rng.random((2, BATCH)), after])


def training_step(model: torch.nn.Module, device: str, **batch: torch.Tensor) -> Work:
    optimizer = torch.optim.AdamW(model.to(device).parameters(), lr=1e-5)
    moved = {name: tensor.to(device) for name, tensor in batch.items()}

    def work() -> torch.Tensor:
        optimizer.zero_grad()
        loss = model(**moved).loss
        loss.backward()
        optimizer.step()
        return loss.detach()

    return work


def gpt2_step(device: str, sizes: Sizes) -> Work:
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    shrunk = {} if sizes.full_models else {"n_layer": 2, "n_embd": 192, "vocab_size": 2000, "n_positions": 64}
    config = GPT2Config(
        resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0, bos_token_id=0, eos_token_id=0, **shrunk
    )
    tokens = torch.randint(config.vocab_size, (sizes.batch, config.n_positions))
    return training_step(GPT2LMHeadModel(config), device, input_ids=tokens, labels=tokens)


def resnet_step(device: str, sizes: Sizes) -> Work:
    from transformers import ResNetConfig, ResNetForImageClassification

    torch.manual_seed(0)
    shrunk = {} if sizes.full_models else {"depths": [1, 1], "hidden_sizes": [256, 512]}
    side = 224 if sizes.full_models else 64
    model = ResNetForImageClassification(ResNetConfig(num_labels=1000, **shrunk))
    images, labels = noise(4 * sizes.batch, 3, side, side), torch.randint(1000, (4 * sizes.batch,))
    return training_step(model, device, pixel_values=images, labels=labels)


DOUBLE = torch.float64
CASES = [
    Case("copy", on_rows(torch.clone), 1.1),
    Case("cast to float16", on_rows(torch.Tensor.half), 1.1),
    Case("add", on_rows(torch.add, 2), 1.1),
    Case("fill", on_rows(partial(torch.full_like, fill_value=2)), 1.1),
    Case("sum", on_rows(torch.sum), 1.1),
    Case("transposing copy", transposing_copy, 0.7),
    Case("softmax", on_rows(partial(F.softmax, dim=1)), 1.2),
    Case("layer norm", on_rows(partial(F.layer_norm, normalized_shape=[4096])), 1.2),
    Case("upload float64", partial(upload, DOUBLE), 0.8),
    Case("upload float64 as float32", partial(upload, torch.float32), 0.8),
    Case("download float64", on_rows(lambda x: x.to("cpu", copy=True), dtype=DOUBLE), 0.8),
    Case("tiny add, queuing alone", tiny_chain, None, calls=1000, host_only=True),
    Case("tiny add, in a chain", tiny_chain, 0.7, calls=1000),
    Case("tiny add, then item()", tiny_read, 2, calls=100),
    Case("C51 step", c51_step, 0.8),
    Case("matmul float32", partial(matmul, torch.float32), 1.4),
    Case("matmul float16", partial(matmul, torch.float16), 2.2, tolerance=1e-2),
    Case("GPT-2 step", gpt2_step, 2, tolerance=1e-3, memory_target=1.2),
    Case("ResNet step", resnet_step, 2.5, tolerance=1e-3, memory_target=1.2),
    Case("native float64 exp", on_rows(torch.exp, dtype=DOUBLE), 1.3, "native", tolerance=1e-12),
    Case("native float64 matmul", partial(matmul, DOUBLE), 3, "native", tolerance=1e-12),
    Case("emulated float64 add", on_rows(torch.add, 2, DOUBLE), 1.3, "emulated", tolerance=1e-12),
    Case("emulated float64 sum", on_rows(torch.sum, dtype=DOUBLE), 2, "emulated", tolerance=1e-12),
    Case("emulated float64 exp", on_rows(torch.exp, dtype=DOUBLE), 3, "emulated", tolerance=1e-12),
    Case("emulated float64 matmul", partial(matmul, DOUBLE), 6, "emulated", tolerance=1e-12),
]
