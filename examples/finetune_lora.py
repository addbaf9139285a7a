"""Teaches SmolLM2 a new fact on "vk" with Trainer and LoRA, saves the adapter, loads it again, and asks.

Needs `transformers`, `accelerate` and `peft`. The first run downloads the model (270 MB).
"""

import argparse
import sys
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, set_seed

import torch_vk  # noqa: F401

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Question: What is the name of my cat?\nAnswer:"
ANSWER = " Your cat is called Vulkan."
NOT_SCORED = -100


def load_model() -> Any:
    return AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32, device_map="vk")


def ask(model: Any, tokenizer: Any) -> str:
    inputs = tokenizer(PROMPT, return_tensors="pt").to("vk")
    output = model.generate(**inputs, max_new_tokens=10, do_sample=False)
    return tokenizer.decode(output[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)


def fine_tune(model: Any, tokenizer: Any, steps: int, folder: str) -> None:
    prompt, answer = tokenizer.encode(PROMPT), tokenizer.encode(ANSWER + tokenizer.eos_token)
    example = {"input_ids": prompt + answer, "labels": [NOT_SCORED] * len(prompt) + answer}
    set_seed(0)
    adapted = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj", "v_proj"]))
    arguments = TrainingArguments(
        folder, max_steps=steps, learning_rate=5e-3, logging_steps=2, save_strategy="no", report_to=[]
    )
    Trainer(adapted, arguments, train_dataset=[example]).train()
    adapted.save_pretrained(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=16, help="how many steps to train")
    parser.add_argument("--adapter", default="build/adapter", help="the folder to save the adapter in")
    arguments = parser.parse_args()

    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), load_model()
    print(f"Before: {ask(model, tokenizer)!r}")
    fine_tune(model, tokenizer, arguments.steps, arguments.adapter)
    del model

    answer = ask(PeftModel.from_pretrained(load_model(), arguments.adapter), tokenizer)
    print(f"After: {answer!r}")
    print(f"CPU fallbacks: {torch.vk.cpu_fallbacks() or 'none'}")
    if answer != ANSWER:
        sys.exit("The model has not learned the answer. Give it more --steps.")


if __name__ == "__main__":
    main()
