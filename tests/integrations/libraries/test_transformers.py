import pytest
import tiny
import torch
from support import assert_same
from tiny import DEVICE, language_model, sentences
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments, pipeline

GREEDY = {"max_new_tokens": 4, "do_sample": False}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    language_model().save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("device_map", ["auto", DEVICE, f"{DEVICE}:0", 0, {"": DEVICE}], ids=str)
def test_a_device_map_loads_onto_the_device(saved, device_map):
    model = AutoModelForCausalLM.from_pretrained(saved, device_map=device_map)
    tiny.assert_on_vk(model)
    assert_same(model(sentences().to(DEVICE)).logits, language_model()(sentences()).logits)


@pytest.mark.parametrize("place", ["cpu", "disk"])
def test_a_device_map_offloads_layers(saved, place, tmp_path):
    parts = ("model.embed_tokens", "model.layers.0", "model.norm", "model.rotary_emb", "lm_head")
    device_map = {**dict.fromkeys(parts, 0), "model.layers.1": place}
    model = AutoModelForCausalLM.from_pretrained(saved, device_map=device_map, offload_folder=tmp_path)
    assert model.lm_head.weight.is_vk
    assert_same(model(sentences().to(DEVICE)).logits, language_model()(sentences()).logits)


@pytest.mark.parametrize("placement", [{"device": DEVICE}, {"device": 0}, {"device_map": "auto"}], ids=str)
def test_a_pipeline_runs_on_the_device(saved, placement):
    generator = pipeline("text-generation", saved, **placement)
    tiny.assert_on_vk(generator.model)
    on_cpu = pipeline("text-generation", saved, device="cpu")
    assert on_cpu.model.device.type == "cpu"
    assert generator("w1 w2", **GREEDY) == on_cpu("w1 w2", **GREEDY)


def test_a_pipeline_leaves_a_model_on_the_device():
    generator = pipeline("text-generation", language_model().to(DEVICE), tokenizer=tiny.tokenizer())
    tiny.assert_on_vk(generator.model)
    on_cpu = pipeline("text-generation", language_model(), tokenizer=tiny.tokenizer(), device="cpu")
    assert generator("w1 w2", **GREEDY) == on_cpu("w1 w2", **GREEDY)


@pytest.mark.parametrize("cache", ["dynamic", "offloaded", "static", "offloaded_static"])
def test_each_cache_gives_the_same_tokens(cache):
    model = language_model().to(DEVICE)
    tokens = model.generate(sentences().to(DEVICE), cache_implementation=cache, **GREEDY)
    assert_same(tokens, language_model().generate(sentences(), **GREEDY))


def trainer(model, folder, **options):
    arguments = TrainingArguments(folder, max_steps=3, save_steps=2, **tiny.PLAIN_DESCENT, **options)
    return Trainer(model, arguments, train_dataset=[{"input_ids": it, "labels": it} for it in sentences()])


def test_trainer_gives_the_weights_of_a_loop_on_the_cpu(tmp_path):
    trainer(model := language_model(), tmp_path).train()
    tiny.assert_on_vk(model)
    expected = tiny.descend(language_model(), lambda it: it(sentences(), labels=sentences()).loss, steps=3)
    tiny.assert_same_weights(model, expected)


def test_trainer_resumes_with_the_same_dropout(tmp_path):
    trainer(straight := language_model(dropout=0.5), tmp_path).train()
    trainer(resumed := language_model(dropout=0.5), tmp_path).train(str(tmp_path / "checkpoint-2"))
    tiny.assert_same_weights(resumed, straight)


@pytest.mark.parametrize(("option", "dtype"), [("fp16", torch.float16), ("bf16", torch.bfloat16)])
def test_trainer_in_mixed_precision(option, dtype, tmp_path):
    model, seen = language_model(), set()
    model.lm_head.register_forward_hook(lambda layer, inputs, output: seen.add(output.dtype))
    training = trainer(model, tmp_path, **{option: True})
    training.train()
    assert seen == {dtype}
    assert option == "bf16" or training.accelerator.scaler.is_enabled()
    tiny.assert_changed(model, tiny.weights(language_model()))


def test_trainer_keeps_to_the_cpu_when_told(tmp_path):
    trainer(model := language_model(), tmp_path, use_cpu=True).train()
    assert model.device.type == "cpu"


@pytest.mark.parametrize("tokens", [1, 40])
@torch.no_grad()
def test_a_mixture_of_experts_makes_no_wait_and_replays(tokens):
    from transformers import Qwen3MoeConfig, Qwen3MoeModel

    torch.manual_seed(0)
    sizes = {
        "hidden_size": 32,
        "moe_intermediate_size": 16,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
    }
    config = Qwen3MoeConfig(
        **sizes,
        vocab_size=32,
        num_hidden_layers=2,
        num_experts=8,
        num_experts_per_tok=2,
        initializer_range=0.3,
    )
    model = Qwen3MoeModel(config).eval()
    model.set_experts_implementation("grouped_mm")
    first, second = (torch.randn(1, tokens, 32) for _ in range(2))
    mask = torch.ones(1, 1, tokens, tokens, dtype=torch.bool).tril()
    expected = model(inputs_embeds=second, attention_mask=mask, use_cache=False).last_hidden_state
    model, x, mask = model.to(DEVICE), first.to(DEVICE), mask.to(DEVICE)
    graph = torch.vk.Graph()
    with torch.vk.graph(graph):  # which refuses any read
        out = model(inputs_embeds=x, attention_mask=mask, use_cache=False).last_hidden_state
    x.copy_(second)
    graph.replay()
    assert_same(out, expected, rtol=1e-4, atol=1e-4)
