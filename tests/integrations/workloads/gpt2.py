"""A two-layer transformers GPT-2: AdamW steps on a padded batch, then greedy generation."""

import torch
from support import flat
from transformers import GPT2Config, GPT2LMHeadModel

TOLERANCE = 1e-4

VOCABULARY, PAD, END = 211, 0, 1


def run(device: str) -> dict[str, torch.Tensor]:
    torch.manual_seed(0)
    config = GPT2Config(
        vocab_size=VOCABULARY,
        n_positions=48,
        n_embd=48,
        n_layer=2,
        n_head=4,
        resid_pdrop=0.0,
        embd_pdrop=0.0,
        attn_pdrop=0.0,
        initializer_range=0.1,
        bos_token_id=END,
        eos_token_id=END,
        pad_token_id=PAD,
    )
    model = GPT2LMHeadModel(config)
    initial = flat(model.parameters())
    tokens = torch.randint(2, VOCABULARY, (4, 20))
    tokens[1, 15:] = PAD
    prompt = tokens[2:, :6].clone()
    prompt[0, :2] = PAD
    model.to(device)
    tokens, prompt = tokens.to(device), prompt.to(device)
    mask = tokens != PAD
    labels = tokens.masked_fill(~mask, -100)

    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, eps=1e-5, weight_decay=0.1)
    losses = []
    for _ in range(3):
        output = model(tokens, attention_mask=mask.long(), labels=labels)
        optimizer.zero_grad()
        output.loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(output.loss)

    generated = model.eval().generate(
        prompt,
        attention_mask=(prompt != PAD).long(),
        max_new_tokens=8,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    weights = flat(model.parameters())
    return {
        "losses": flat(losses),
        "logits": output.logits.detach().cpu(),
        "generated": generated.sequences.cpu(),
        "generation_logits": flat(generated.logits),
        "weights": weights,
        "update": weights - initial,
    }
