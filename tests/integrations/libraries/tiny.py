"""Tiny models that need no download, and the name that a program has for the device."""

import support
import torch
from support import assert_same

# These tests run twice: with only the import, and under `python -m torch_vk run`.
REDIRECTED = torch.cuda.is_available() and torch.ones(0).cuda().is_vk
DEVICE = "cuda" if REDIRECTED else "vk"
WORDS = [f"w{number}" for number in range(32)]
# Makes Trainer do what `descend` does.
PLAIN_DESCENT = {"optim": "sgd", "learning_rate": 0.1, "lr_scheduler_type": "constant", "max_grad_norm": 0}


def language_model(dropout=0.0):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    tokens = {"vocab_size": len(WORDS), "bos_token_id": 0, "eos_token_id": None, "pad_token_id": 0}
    config = LlamaConfig(**sizes, **tokens, attention_dropout=dropout, initializer_range=0.3)
    return LlamaForCausalLM(config).eval()


def tokenizer():
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "w0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(tokenizer_object=words, pad_token="w0")


def sentences():
    return torch.randint(1, len(WORDS), (4, 8), generator=torch.Generator().manual_seed(0))


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh(), torch.nn.Linear(4, 4))


def descend(model, loss_of, steps):
    """What a library's loop should amount to, with SGD at a rate of 0.1."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        loss_of(model).backward()
        optimizer.step()
    return model


def weights(model):
    return [weight.detach().to("cpu", copy=True) for weight in model.parameters()]


def assert_on_vk(model):
    assert {weight.device.type for weight in model.parameters()} == {"vk"}


def assert_same_weights(model, expected):
    assert_same(weights(model), weights(expected))


def assert_changed(model, before):
    after = weights(model)
    assert all(weight.isfinite().all() for weight in after)
    assert not all(map(torch.equal, after, before))


extra_memory = torch.no_grad()(support.extra_memory)
