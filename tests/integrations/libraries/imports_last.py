"""Imports the libraries before torch_vk, uses them on the CPU, and only then on the device."""

import sys

import lightning
import tiny
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, pipeline

import torch_vk  # noqa: F401

base, adapter = f"{sys.argv[1]}/base", f"{sys.argv[1]}/adapter"
tiny.language_model().save_pretrained(base)
get_peft_model(tiny.language_model(), LoraConfig(target_modules=["q_proj"])).save_pretrained(adapter)

PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), adapter).generate(tiny.sentences())
pipeline("text-generation", base, tokenizer=tiny.tokenizer())("w1", max_new_tokens=1)
assert lightning.Fabric().device.type == "cpu"
assert not torch.vk.is_initialized()

assert all(tensor.is_vk for tensor in load_file(f"{base}/model.safetensors", device="vk").values())
tiny.assert_on_vk(
    PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base, device_map="vk"), adapter)
)
assert lightning.Fabric(accelerator="vk").device.type == "vk"
