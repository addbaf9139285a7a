"""The work that is audited. Nothing is computed, so inputs stay uninitialised and no value may matter."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

Work = Callable[[], object]
Prepare = Callable[[], Work]  # makes the inputs, which is not counted
Shape = tuple[int, ...]

F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64


def empty(*shape: int, dtype: torch.dtype = F32) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device="vk")


def call(function: Callable[..., object], dtype: torch.dtype, *shapes: Shape) -> Prepare:
    return lambda: partial(function, *(empty(*shape, dtype=dtype) for shape in shapes))


def backward(function: Callable[..., torch.Tensor], dtype: torch.dtype, *shapes: Shape) -> Prepare:
    """The backward pass alone."""

    def prepare() -> Work:
        inputs = [empty(*shape, dtype=dtype).requires_grad_() for shape in shapes]
        result = function(*inputs)
        return partial(torch.autograd.grad, result, inputs, torch.empty_like(result), retain_graph=True)

    return prepare


def product(form: str, dtype: torch.dtype, rows: int, depth: int, columns: int, batch: Shape = ()) -> Prepare:
    """`form` is like "x @ w.T", and says which factors lie transposed in memory."""

    def factor(name: str, height: int, width: int) -> torch.Tensor:
        if name.endswith(".T"):
            return empty(*batch, width, height, dtype=dtype).mT
        return empty(*batch, height, width, dtype=dtype)

    left, right = form.split(" @ ")
    multiply = torch._int_mm if dtype == torch.int8 else torch.matmul
    return lambda: partial(multiply, factor(left, rows, depth), factor(right, depth, columns))


def int8_weights(rows: int) -> Prepare:
    shapes = {(rows, 4096): F16, (8192, 4096): torch.int8, (8192,): F16}
    return lambda: partial(
        torch._weight_int8pack_mm, *(empty(*it, dtype=dtype) for it, dtype in shapes.items())
    )


def int4_weights(rows: int) -> Prepare:
    def prepare() -> Work:
        packed, scales = empty(1024, 32, 32, 4, dtype=torch.int32), empty(32, 8192, 2, dtype=F16)
        return partial(torch._weight_int4pack_mm, empty(rows, 4096, dtype=F16), packed, 128, scales)

    return prepare


def with_precision(precision: str, prepare: Prepare) -> Prepare:
    def run(work: Work) -> None:
        torch.set_float32_matmul_precision(precision)
        try:
            work()
        finally:
            torch.set_float32_matmul_precision("highest")

    return lambda: partial(run, prepare())


def tuned(prepare: Prepare) -> Prepare:
    def run(work: Work) -> None:
        from torch_vk import _C

        _C.tune_in_full()
        try:
            work()
        finally:
            _C.set_test_settings(verify_keys=False)

    return lambda: partial(run, prepare())


def convolution(
    dtype: torch.dtype,
    channels: int,
    side: int,
    *,
    window: int = 3,
    outputs: int | None = None,
    gradient: str = "",
    layout: torch.memory_format = torch.contiguous_format,
    **options: int,
) -> Prepare:
    """A layer on 32 square images. `gradient` is "input" or "weight", for that gradient alone."""

    def prepare() -> Work:
        image = empty(32, channels, side, side, dtype=dtype)
        weight = empty(outputs or channels, channels // options.get("groups", 1), window, window, dtype=dtype)
        inputs = {"input": image.to(memory_format=layout), "weight": weight.to(memory_format=layout)}
        forward = partial(F.conv2d, **inputs, padding=window // 2, **options)
        if not gradient:
            return forward
        wanted = inputs[gradient].requires_grad_()
        result = forward()
        return partial(torch.autograd.grad, result, wanted, torch.empty_like(result), retain_graph=True)

    return prepare


def attention(
    run: Callable[..., Prepare], dtype: torch.dtype, width: int, *, key_heads: int = 16, mask: bool = False
) -> Prepare:
    """Sixteen heads over 2048 tokens, causal unless masked. `run` is `call` or `backward`."""

    def attend(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        hiding = {"attn_mask": empty(2048, 2048, dtype=dtype)} if mask else {"is_causal": True}
        return F.scaled_dot_product_attention(query, key, value, enable_gqa=key_heads != 16, **hiding)

    keys = (2, key_heads, 2048, width)
    return run(attend, dtype, (2, 16, 2048, width), keys, keys)


def one_query(heads: int, key_heads: int, width: int) -> Prepare:
    keys = (1, key_heads, 8192, width)
    attend = partial(F.scaled_dot_product_attention, enable_gqa=key_heads != heads)
    return call(attend, F16, (1, heads, 1, width), keys, keys)


def unfilled(build: Callable[[], torch.nn.Module], dtype: torch.dtype = F32) -> Any:
    with torch.device("meta"):
        return build().to(dtype).to_empty(device="vk")


def recurrent_step(layer: Callable[..., torch.nn.Module]) -> Prepare:
    def prepare() -> Work:
        model, x = unfilled(lambda: layer(256, 256, num_layers=2)), empty(100, 32, 256)
        return lambda: model(x)[0].sum().backward()

    return prepare


def training_step(model: torch.nn.Module, loss: Callable[[], torch.Tensor]) -> Work:
    optimizer = torch.optim.AdamW(model.parameters())

    def work() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return work


def encoder_step() -> Work:
    model, x = unfilled(lambda: torch.nn.TransformerEncoderLayer(256, 4)), empty(128, 8, 256)
    return training_step(model, lambda: model(x).sum())


def gpt2_step() -> Work:
    from transformers import GPT2Config, GPT2LMHeadModel

    # Half of GPT-2 small, because a stand-in device holds 4 GiB in all.
    model, tokens = (
        unfilled(lambda: GPT2LMHeadModel(GPT2Config(n_layer=6))),
        empty(1, 1024, dtype=torch.int64),
    )
    return training_step(model, lambda: model(tokens, labels=tokens).loss)


def resnet_step() -> Work:
    from transformers import ResNetConfig, ResNetForImageClassification

    model = unfilled(lambda: ResNetForImageClassification(ResNetConfig(num_labels=1000)))
    images, labels = empty(16, 3, 224, 224), empty(16, dtype=torch.int64)
    return training_step(model, lambda: model(images, labels).loss)


def llama_token() -> Work:
    from transformers import DynamicCache, LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=49152,
        hidden_size=960,
        intermediate_size=2560,
        num_hidden_layers=32,
        num_attention_heads=15,
        num_key_value_heads=5,
    )
    model, cache = unfilled(lambda: LlamaForCausalLM(config), BF16).eval(), DynamicCache()

    @torch.no_grad()
    def forward(length: int) -> None:
        model(empty(1, length, dtype=torch.int64), past_key_values=cache)

    forward(1000)
    return partial(forward, 1)
