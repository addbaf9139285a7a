"""Runs as each of two ranks under torchrun. The arguments are the library, and a folder to meet in."""

import os
import sys

import tiny
import torch

import torch_vk  # noqa: F401


def loss_of(model, batch):
    return model(batch, labels=batch).loss


def transformers(model):
    from transformers import Trainer, TrainingArguments

    arguments = TrainingArguments(folder, max_steps=3, per_device_train_batch_size=2, **tiny.PLAIN_DESCENT)
    data = [{"input_ids": it, "labels": it} for it in tiny.sentences()]
    Trainer(model, arguments, train_dataset=data).train()


def lightning(model):
    from lightning import Fabric

    # Each rank stands for a machine with one device.
    fabric = Fabric(accelerator=tiny.DEVICE, strategy="ddp", devices=1, num_nodes=2)
    fabric.launch()
    tiny.descend(fabric.setup_module(model), lambda it: loss_of(it, tiny.sentences().chunk(2)[rank]), steps=3)


library, folder, rank = *sys.argv[1:], int(os.environ["RANK"])
if library == "lightning":
    os.environ |= {"LOCAL_RANK": "0", "GROUP_RANK": str(rank), "LOCAL_WORLD_SIZE": "1"}
torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/ranks", rank=rank, world_size=2)
globals()[library](model := tiny.language_model())
tiny.assert_on_vk(model)
tiny.assert_same_weights(
    model, tiny.descend(tiny.language_model(), lambda it: loss_of(it, tiny.sentences()), 3)
)
print(f"rank {rank} agrees")
torch.distributed.destroy_process_group()
