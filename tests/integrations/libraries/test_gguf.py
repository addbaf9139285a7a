"""GGUF's formats against the gguf package, and its files in transformers and diffusers."""

import gguf
import numpy as np
import pytest
import torch
from diffusers.quantizers.gguf.utils import GGUFLinear, GGUFParameter
from support import assert_same, sample
from tiny import DEVICE, extra_memory
from transformers import AutoModelForCausalLM

from torch_vk.integrations._packed import GGUF_FORMATS, Packed

Kind = gguf.GGMLQuantizationType
WIDTH, HEADS, KEY_HEADS, WORDS = 128, 4, 2, 48


def random_blocks(kind, rows, depth):
    """With finite scales: a block whose numbers are not all small is drawn again."""
    count, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(0).integers(256, size=(40 * rows * depth // count, size), dtype=np.uint8)
    with np.errstate(all="ignore"):
        largest = np.abs(gguf.dequantize(blocks, kind)).max(1)
    usable = blocks[(largest < 1e3) & (largest > 1e-20)]
    return usable[: rows * depth // count].reshape(rows, -1)


@pytest.mark.parametrize("kind", map(Kind, GGUF_FORMATS), ids=GGUF_FORMATS.values())
def test_a_format_gives_the_references_numbers(kind):
    blocks = random_blocks(kind, 7, 512)
    packed, expected = Packed(kind.name, torch.from_numpy(blocks).to("vk")), gguf.dequantize(blocks, kind)
    assert_same(packed.unpack(512, torch.float32), torch.from_numpy(expected), rtol=0, atol=0)
    assert_same(packed.unpack(512, torch.half), torch.from_numpy(expected).half(), rtol=0, atol=0)


def test_a_layer_of_diffusers_stays_packed():
    blocks = random_blocks(Kind.Q4_K, 512, 512)
    layer = GGUFLinear(512, 512, bias=True, compute_dtype=torch.float32)
    layer.weight = GGUFParameter(torch.from_numpy(blocks), quant_type=Kind.Q4_K)
    x = sample(1, 3, 512) / 1000
    expected = torch.nn.functional.linear(x, torch.from_numpy(gguf.dequantize(blocks, Kind.Q4_K)), layer.bias)
    layer, x = layer.to(DEVICE), x.to(DEVICE)
    assert_same(layer(x), expected, rtol=1e-4, atol=1e-4)
    assert extra_memory(layer, x) < 512 * 512 / 4


def write_model(path, architecture, kinds):
    writer, random = gguf.GGUFWriter(path, architecture), np.random.default_rng(0)
    writer.add_name("tiny")
    writer.add_context_length(64)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KEY_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(1e4)
    writer.add_vocab_size(WORDS)
    writer.add_token_list([f"w{it}" for it in range(WORDS)])
    head = 128 if architecture == "qwen3" else WIDTH // HEADS
    writer.add_key_length(head)
    rows = {"attn_q": HEADS * head, "attn_k": KEY_HEADS * head, "attn_v": KEY_HEADS * head}
    shapes = {f"blk.0.{name}": (count, WIDTH) for name, count in rows.items()}
    shapes |= {f"blk.0.ffn_{it}": (WIDTH, WIDTH) for it in ("gate", "up", "down")}
    shapes |= {"blk.0.attn_output": (WIDTH, HEADS * head), "token_embd": (WORDS, WIDTH)}
    for number, (name, shape) in enumerate(shapes.items()):
        kind = kinds[number % len(kinds)]
        writer.add_tensor(
            f"{name}.weight", gguf.quantize(random.normal(0, 0.1, shape).astype("f"), kind), raw_dtype=kind
        )
    vectors = {f"{it}.weight": WIDTH for it in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm")}
    if architecture == "qwen2":
        vectors |= {f"blk.0.{name}.bias": count for name, count in rows.items()}
    if architecture == "qwen3":
        vectors |= {f"blk.0.attn_{it}_norm.weight": head for it in "qk"}
    for name, count in vectors.items():
        writer.add_tensor(name, random.normal(1, 0.1, count).astype("f"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3"])
@torch.no_grad()
def test_a_model_stays_packed_and_gives_the_cpus_logits(architecture, tmp_path):
    write_model(
        tmp_path / "tiny.gguf", architecture, [Kind.Q4_0, Kind.Q8_0, Kind.Q5_0, Kind.Q5_1, Kind.MXFP4]
    )
    on_vk, on_cpu = (
        AutoModelForCausalLM.from_pretrained(tmp_path, gguf_file="tiny.gguf", device_map=it)
        for it in (DEVICE, "cpu")
    )
    assert sum(it.nbytes for it in on_vk.parameters()) < (tmp_path / "tiny.gguf").stat().st_size
    for tokens in (torch.tensor([[3]]), torch.arange(20)[None]):
        assert_same(on_vk(tokens.to(DEVICE)).logits, on_cpu(tokens).logits, rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_a_packed_model_compiles_and_moves_to_the_cpu(tmp_path):
    write_model(tmp_path / "tiny.gguf", "llama", [Kind.Q4_0, Kind.Q8_0])
    model = AutoModelForCausalLM.from_pretrained(tmp_path, gguf_file="tiny.gguf", device_map=DEVICE)
    tokens = torch.arange(5)[None]
    logits = torch.compile(model, fullgraph=True)(tokens.to(DEVICE), use_cache=False).logits
    assert_same(logits, model.cpu()(tokens).logits, rtol=1e-4, atol=1e-4)
