"""DistilGPT-2 continues a prompt on "vk", and gives the same greedy text as on the CPU.

Needs `transformers`. The first run downloads the model (350 MB).
"""

import argparse
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import torch_vk  # noqa: F401

MODEL = "distilbert/distilgpt2"


def continue_text(prompt: str, tokens: int, device: str) -> str:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL).to(device)
    inputs = tokenizer(prompt, return_tensors="pt").to(device)
    output = model.generate(
        **inputs, max_new_tokens=tokens, do_sample=False, pad_token_id=tokenizer.eos_token_id
    )
    return tokenizer.decode(output[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best thing about an open standard is")
    parser.add_argument("--tokens", type=int, default=20, help="how many tokens to add")
    arguments = parser.parse_args()

    texts = {device: continue_text(arguments.prompt, arguments.tokens, device) for device in ("vk", "cpu")}
    for device, text in texts.items():
        print(f"{device}: {text!r}")
    print(f"CPU fallbacks: {torch.vk.cpu_fallbacks() or 'none'}")
    if texts["vk"] != texts["cpu"]:
        sys.exit("The two texts differ.")


if __name__ == "__main__":
    main()
