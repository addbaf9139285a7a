import copy

import bitsandbytes as bnb
import pytest
import tiny
import torch
from launching import python
from peft import LoraConfig, get_peft_model
from support import assert_same, check, sample
from tiny import DEVICE
from transformers import AutoModelForCausalLM, BitsAndBytesConfig


@pytest.mark.parametrize("kind", ["nf4", "fp4"])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("shape", [(300, 96), (7, 9)])
def test_four_bit_weights_give_the_cpus_numbers(kind, nested, shape):
    codes, state = bnb.functional.quantize_4bit(sample(*shape), quant_type=kind, compress_statistics=nested)

    def run(x, bias):
        own = copy.deepcopy(state)
        own.to(x.device)
        moved = codes.to(x.device)
        return bnb.functional.dequantize_4bit(moved, own).add(bias[:, None]), bnb.matmul_4bit(
            x, moved, own, bias=bias
        )

    check(run, sample(2, 3, shape[1]), sample(shape[0]), grad=True, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "make",
    [
        lambda: bnb.nn.Linear4bit(512, 512, compute_dtype=torch.half, quant_type="nf4"),
        lambda: bnb.nn.Linear8bitLt(512, 512, has_fp16_weights=False, threshold=3),
    ],
    ids=["nf4", "int8"],
)
def test_a_layer_is_not_widened_and_opens_on_the_cpu(make):
    torch.manual_seed(0)
    layer, x = make().eval(), sample(2, 512, dtype=torch.half)
    exact = torch.nn.functional.linear(x.float(), layer.weight.data.float(), layer.bias)
    layer.to(DEVICE)
    assert tiny.extra_memory(layer, x.to(DEVICE)) < 512 * 512 / 4
    with torch.no_grad():
        result = layer(x.to(DEVICE)).cpu().float()
        assert (result - exact).norm() < 0.12 * exact.norm()
        assert_same(result, layer.to("cpu").train()(x).float(), rtol=0, atol=0.05)


@pytest.mark.parametrize("name", ["AdamW8bit", "Lion8bit", "AdEMAMix8bit", "PagedAdamW8bit", "AdamW32bit"])
@pytest.mark.filterwarnings("ignore:Paged optimizers")
def test_an_optimizer_follows_the_cpus(name):
    def train(weight):
        optimizer = getattr(bnb.optim, name)([weight.requires_grad_()], lr=0.001)
        for seed in range(3):
            weight.grad = sample(128, 64, seed=seed).to(weight.device)
            optimizer.step()

    check(train, sample(128, 64), rtol=0, atol=2.5e-3 if "Lion" in name else 5e-4)


@pytest.mark.parametrize(
    "options", [{"load_in_4bit": True, "bnb_4bit_use_double_quant": True}, {"load_in_8bit": True}]
)
def test_qlora_trains(options, tmp_path):
    tiny.language_model().save_pretrained(tmp_path)
    base = AutoModelForCausalLM.from_pretrained(
        tmp_path, quantization_config=BitsAndBytesConfig(**options), device_map=DEVICE
    )
    model, tokens = (
        get_peft_model(base, LoraConfig(r=4, target_modules="all-linear")),
        tiny.sentences().to(DEVICE),
    )
    tiny.assert_on_vk(model)
    optimizer, losses = (
        bnb.optim.AdamW8bit([it for it in model.parameters() if it.requires_grad], lr=0.01),
        [],
    )
    for _ in range(5):
        optimizer.zero_grad()
        losses.append(model(tokens, labels=tokens).loss)
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.9 * losses[0]


def test_diffusers_loads_in_four_bits(tmp_path):
    import diffusers

    kind = diffusers.DiTTransformer2DModel
    kind(2, 32, num_layers=1, sample_size=4, num_embeds_ada_norm=4).save_pretrained(tmp_path)
    config = diffusers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    model = kind.from_pretrained(tmp_path, quantization_config=config, dtype=torch.float32).eval()
    tiny.assert_on_vk(model)
    image, step = sample(1, 4, 4, 4), torch.ones(1, dtype=torch.int64)
    expected = kind.from_pretrained(tmp_path).eval()(image, step, step).sample
    result = model(image.to(DEVICE), step.to(DEVICE), step.to(DEVICE)).sample.cpu()
    assert (result - expected).norm() < 0.2 * expected.norm()


@pytest.mark.skipif(tiny.REDIRECTED, reason="its process is not redirected")
def test_its_import_does_not_import_ours():
    script = """
import sys, bitsandbytes
from importlib.metadata import entry_points
assert "vk" in entry_points(group="bitsandbytes.backends").names and "torch_vk" not in sys.modules
import torch_vk
import torch
assert torch.ops.bitsandbytes.gemm_4bit.default.has_kernel_for_dispatch_key(torch._C.DispatchKey.PrivateUse1)
"""
    python("-c", script)
