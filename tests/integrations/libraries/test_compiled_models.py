"""Real architectures, tiny, give eager mode's results under torch.compile, in fewer launches."""

import itertools
from functools import partial

import diffusers
import pytest
import timm
import torch
import torchvision
import transformers
from support import sample
from tiny import DEVICE
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

TEXT = {"vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
DECODER = TEXT | {"intermediate_size": 32, "num_key_value_heads": 1, "pad_token_id": 0, "use_cache": False}


def tokens(size):
    return torch.randint(1, 32, (2, 3 + size), generator=torch.Generator().manual_seed(size)).to(DEVICE)


def floats(*shape):
    return sample(*shape).to(DEVICE)


def images(size):
    return floats(size, 3, 32, 32)


def language(config):
    model = transformers.AutoModelForCausalLM.from_config(config)
    return model, lambda size: ((tokens(size),), {}), lambda result: result.logits


def bert():
    model = transformers.BertModel(transformers.BertConfig(**TEXT, intermediate_size=32))
    return model, lambda size: ((tokens(size), tokens(size) > 4), {}), lambda result: result.last_hidden_state


def t5():
    config = transformers.T5Config(
        vocab_size=32, d_model=16, d_kv=8, d_ff=32, num_layers=1, num_heads=2, use_cache=False
    )
    model = transformers.T5ForConditionalGeneration(config)
    return (
        model,
        lambda size: ((tokens(size),), {"decoder_input_ids": tokens(size + 2)}),
        lambda result: result.logits,
    )


def unet():
    model = diffusers.UNet2DConditionModel(
        block_out_channels=(8, 16),
        layers_per_block=1,
        norm_num_groups=4,
        cross_attention_dim=8,
        attention_head_dim=2,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        mid_block_type=None,
    )
    return (
        model,
        lambda size: ((floats(size, 4, 8, 8), floats(size), floats(size, 5, 8)), {}),
        lambda result: result.sample,
    )


def vae():
    model = diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=4)
    return model, lambda size: ((floats(size, 3, 8, 8),), {}), lambda result: result.sample


def flux():
    sizes = {"attention_head_dim": 8, "num_attention_heads": 2, "axes_dims_rope": (2, 2, 4), "in_channels": 4}
    model = diffusers.FluxTransformer2DModel(
        num_layers=1, num_single_layers=1, joint_attention_dim=8, pooled_projection_dim=8, **sizes
    )

    def arguments(size):
        text, places = (floats(2, 3, 8), floats(2, 8)), (floats(4 + size, 3), floats(3, 3))
        return (floats(2, 4 + size, 4), *text, floats(2), *places), {}

    return model, arguments, lambda result: result.sample


def classifier(make, *args, **options):
    return make(*args, num_classes=5, **options), lambda size: ((images(size),), {}), lambda result: result


def detector():
    """It trains, since in evaluation the least rounding can change which boxes it keeps."""
    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 4, 4), torch.nn.ReLU(), torch.nn.Conv2d(8, 8, 2, 2))
    backbone.out_channels = 8
    detection = torchvision.models.detection
    anchors = detection.anchor_utils.AnchorGenerator(((8, 16),), ((1.0,),))
    model = detection.RetinaNet(
        backbone, 3, min_size=32, max_size=32, anchor_generator=anchors, score_thresh=0
    )
    boxes = torch.tensor([[2.0, 2, 12, 12], [10, 12, 28, 30]], device=DEVICE)
    target = {"boxes": boxes, "labels": torch.tensor([1, 2], device=DEVICE)}

    def pick(result):
        return (
            torch.stack(list(result.values()))
            if model.training
            else torch.stack([it["scores"][:4] for it in result])
        )

    return model, lambda size: ((list(images(size)), [target] * size), {}), pick


MODELS = {
    "llama": lambda: language(transformers.LlamaConfig(**DECODER)),
    "gpt2": lambda: language(
        transformers.GPT2Config(vocab_size=32, n_embd=16, n_layer=1, n_head=2, use_cache=False)
    ),
    "mixtral": lambda: language(transformers.MixtralConfig(**DECODER, num_local_experts=4)),
    "bert": bert,
    "t5": t5,
    "unet": unet,
    "vae": vae,
    "flux": flux,
    "vit": partial(classifier, timm.create_model, "vit_tiny_patch16_224", img_size=32, embed_dim=12, depth=1),
    "convnext": partial(
        classifier,
        timm.create_model,
        "convnext_atto",
        depths=(1, 1, 1, 1),
        dims=(8, 8, 8, 8),
        drop_path_rate=0.2,
    ),
    "resnet": partial(
        classifier, timm.create_model, "resnet10t", channels=(8, 8, 8, 8), stem_width=8, output_stride=8
    ),
    "efficientnet": partial(
        classifier,
        torchvision.models.EfficientNet,
        [torchvision.models.efficientnet.MBConvConfig(2, 3, stride, 8, 8, 1) for stride in (2, 1)],
        0.2,
    ),
    "detector": detector,
}

OPTIONS = ("training", "autocast", "checkpointing", "dynamic", "replay")
# Every model is evaluated and trained in the default mode. These add all pairs of the options, but for
# checkpointing without training, which changes nothing.
COMBINED = {
    "llama": {"autocast", "dynamic", "replay"},
    "gpt2": {"training", "autocast", "checkpointing"},
    "mixtral": {"training", "dynamic"},
    "bert": {"training", "checkpointing", "dynamic", "replay"},
    "t5": {"dynamic"},
    "unet": {"autocast", "replay"},
    "vae": {"training", "checkpointing"},
    "flux": {"autocast", "dynamic"},
    "vit": {"training", "autocast", "replay"},
    "convnext": {"training", "checkpointing", "replay"},
    "resnet": {"training", "dynamic", "replay"},
    "efficientnet": {"training", "autocast"},
    "detector": {"replay"},
}


def run(name, options, compiles):
    """The results of some steps, and the last one's launches and memory."""
    torch.manual_seed(0)
    model, arguments, pick = MODELS[name]()
    training = "training" in options
    model.to(DEVICE).train(training)

    def forward(*args, **kwargs):
        if "checkpointing" in options:
            return checkpoint(lambda *it: pick(model(*it, **kwargs)), *args, use_reentrant=False)
        return pick(model(*args, **kwargs))

    if compiles:
        torch.compiler.reset()
        mode = "reduce-overhead" if "replay" in options else None
        forward = torch.compile(forward, mode=mode, dynamic="dynamic" in options or None)
    results = []
    for size in (3, 3, 3, 4) if "dynamic" in options else (3, 3, 3):
        args, kwargs = arguments(size)
        model.zero_grad()
        torch.vk.reset_peak_memory_stats()
        before = torch.vk.launch_count(), torch.vk.memory_allocated()
        with torch.set_grad_enabled(training), torch.autocast(DEVICE, torch.bfloat16, "autocast" in options):
            result = forward(*args, **kwargs)
        if training:
            result.backward(floats(*result.shape).to(result.dtype))
        costs = torch.vk.launch_count() - before[0], torch.vk.max_memory_allocated() - before[1]
        gradients = [it.grad for it in model.parameters() if it.grad is not None]
        parts = [result.detach()], gradients, list(model.buffers())
        results += [
            torch.cat([it.cpu().double().flatten() for it in tree_leaves(part)]) for part in parts if part
        ]
    return results, costs


def compare(name, options):
    (actual, costs), (expected, eager_costs) = (run(name, options, compiles) for compiles in (True, False))
    tolerance = 0.05 if "autocast" in options else 1e-4
    for ours, eager in zip(actual, expected, strict=True):
        assert (ours - eager).norm() <= tolerance * eager.norm()
    return costs, eager_costs


@pytest.mark.parametrize("options", [set(), {"training"}], ids=["evaluation", "training"])
@pytest.mark.parametrize("name", MODELS)
def test_the_default_mode_costs_no_more_than_eager_mode(name, options):
    (launches, memory), (eager_launches, eager_memory) = compare(name, options)
    assert launches <= eager_launches
    assert memory <= 1.2 * eager_memory


@pytest.mark.parametrize("name", MODELS)
def test_options_together(name):
    compare(name, COMBINED[name])


def test_every_pair_of_options_is_covered():
    for pair in itertools.combinations(OPTIONS, 2):
        assert any(set(pair) <= options for options in COMBINED.values()), pair
