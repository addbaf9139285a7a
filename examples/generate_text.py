"""SmolLM2 continues a prompt on "vk", and is checked against the CPU.

In float32 and float64 the greedy text must be the CPU's. Half precision may break a near tie the other way,
so there the logits must be about as close to float64's as the CPU's are.

Needs `transformers`, and for GGUF files `gguf` and `accelerate`. The first run downloads the model (270 MB).
"""

import argparse
import functools
import sys
import tempfile
from pathlib import Path
from typing import Any

import gguf_file
import small_weights
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import torch_vk  # noqa: F401

MOST_TIMES_THE_CPUS_ERROR = 2
# In half precision, so many tokens go to the matrix units.
PROMPT = (
    "An open standard is a specification that anyone may read, implement and build on without asking for "
    "permission, such as those behind the web, email and graphics cards. The best thing about one is"
)


def load_gguf(path: Path, dtype: torch.dtype, device: str) -> Any:
    before = torch.vk.memory_allocated()
    model = AutoModelForCausalLM.from_pretrained(
        path.parent, gguf_file=path.name, dtype=dtype, device_map=device
    )
    if device == "vk":
        share = (torch.vk.memory_allocated() - before) / path.stat().st_size
        print(
            f"The weights take {share:.2f} times the file's {path.stat().st_size / 1e6:.0f} MB on the device"
        )
    return model


def load(arguments: argparse.Namespace, device: str, exact: bool = False) -> Any:
    dtype = getattr(torch, arguments.dtype)
    if arguments.gguf:
        return load_gguf(Path(arguments.gguf), torch.float64 if exact else dtype, device)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float64 if exact else dtype)
    if arguments.weights and device == "vk":
        share = small_weights.shrink(model.base_model, arguments.weights, device)
        print(f"The {arguments.weights} layers take {share:.2f} of the memory of 16-bit ones")
    elif arguments.weights:
        small_weights.imitate(model.base_model, arguments.weights, dtype)
    return model.to(device)


def generate(
    model: Any, prompt: torch.Tensor, tokens: int, compiles: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    """The prompt with its greedy continuation, and the logits that chose each new token."""
    prompt = prompt.to(model.device)
    if compiles:  # the prompt is read once, so only the steps after it repay their compilation
        eager, compiled = model.forward, torch.compile(model.forward, mode="reduce-overhead", fullgraph=True)
        model.forward = functools.wraps(eager)(
            lambda **inputs: (compiled if inputs["input_ids"].size(1) == 1 else eager)(**inputs)
        )
    output = model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=tokens,
        do_sample=False,
        cache_implementation="static" if compiles else None,
        disable_compile=True,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return output.sequences[0].cpu(), torch.cat(output.logits).cpu()


@torch.no_grad()
def relative_error(exact_model: Any, text: torch.Tensor, logits: torch.Tensor) -> float:
    exact = exact_model(text[None, :-1]).logits[0, -len(logits) :]
    return float((logits - exact).norm() / exact.norm())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default=PROMPT)
    parser.add_argument("--tokens", type=int, default=20, help="how many tokens to add")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder"
    )
    parser.add_argument("--dtype", default="float32", choices=["float32", "float64", "float16", "bfloat16"])
    weights = parser.add_mutually_exclusive_group()
    weights.add_argument("--weights", choices=small_weights.KINDS, help="quantize the linear layers")
    weights.add_argument("--gguf", help="a GGUF file of the model, or Q4_0 or Q8_0 to make one")
    parser.add_argument(
        "--compile", action="store_true", help="fuse and replay each step, with a static cache"
    )
    arguments = parser.parse_args()
    if not arguments.prompt or arguments.tokens < 1:
        parser.error("give a prompt that is not empty, and at least one token to add")
    with tempfile.TemporaryDirectory() as folder:
        if arguments.gguf and arguments.gguf.upper() in ("Q4_0", "Q8_0"):
            kind, arguments.gguf = arguments.gguf.upper(), Path(folder, "model.gguf")
            gguf_file.write(AutoModelForCausalLM.from_pretrained(arguments.model), kind, arguments.gguf)
        elif arguments.gguf and not Path(arguments.gguf).is_file():
            parser.error(f"no such file: {arguments.gguf}")
        compare(arguments)


def compare(arguments: argparse.Namespace) -> None:
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    prompt = tokenizer(arguments.prompt, return_tensors="pt").input_ids
    results = {
        device: generate(
            load(arguments, device), prompt, arguments.tokens, arguments.compile and device == "vk"
        )
        for device in ("vk", "cpu")
    }
    for device, (text, _) in results.items():
        print(f"{device}: {tokenizer.decode(text)!r}")
    print(f"CPU fallbacks: {torch.vk.cpu_fallbacks() or 'none'}")

    if arguments.dtype in ("float32", "float64"):
        if not torch.equal(results["vk"][0], results["cpu"][0]):
            sys.exit("The two texts differ.")
        return
    exact_model = load(arguments, "cpu", exact=True)
    on_vk, on_cpu = (relative_error(exact_model, *result) for result in results.values())
    print(f"Error of the logits against float64: {on_vk:.2g} on vk, {on_cpu:.2g} on the CPU")
    if not on_vk <= MOST_TIMES_THE_CPUS_ERROR * on_cpu:
        sys.exit("The logits on vk are too far from float64's.")


if __name__ == "__main__":
    main()
