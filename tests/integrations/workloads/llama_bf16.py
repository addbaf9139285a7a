"""A two-layer transformers Llama in bfloat16: gradients of one batch, then cached decoding.

Decoding follows fixed tokens, because bfloat16 logits tie too often for greedy choices to
be comparable between devices.
"""

import torch
from support import flat
from transformers import LlamaConfig, LlamaForCausalLM

TOLERANCE = 5e-2

VOCABULARY = 199


def run(device: str) -> dict[str, torch.Tensor]:
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=64,
        intermediate_size=112,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=64,
    )
    model = LlamaForCausalLM(config).to(device, torch.bfloat16)
    tokens = torch.randint(3, VOCABULARY, (3, 18)).to(device)

    output = model(tokens, labels=tokens)
    output.loss.backward()

    decoded = []
    with torch.inference_mode():
        cache = model.eval()(tokens[:, :12], use_cache=True).past_key_values
        for position in range(12, 18):
            decoded.append(model(tokens[:, position, None], past_key_values=cache).logits)

    return {
        "loss": flat([output.loss]),
        "logits": flat([output.logits]),
        "gradients": flat(p.grad for p in model.parameters()),
        "decoded_logits": flat(decoded),
    }
