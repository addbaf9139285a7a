"""Hands tensors and modules to spawned processes."""

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import torch_vk  # noqa: F401


def train(model):
    model(torch.ones(2, device="vk")).sum().backward()
    torch.optim.SGD(model.parameters(), lr=1).step()


def work(shared, private, questions, answers):
    with pytest.raises(RuntimeError, match="cannot share device memory"):
        train(shared)
    train(private)  # warns
    answers.put((private, questions.get().mul_(2)))


if __name__ == "__main__":
    context = torch.multiprocessing.get_context("spawn")
    questions, answers = context.Queue(), context.Queue()
    shared, private = torch.nn.Linear(2, 2).to("vk").share_memory(), torch.nn.Linear(2, 2).to("vk")
    worker = context.Process(target=work, args=(shared, private, questions, answers))
    worker.start()
    questions.put(large := torch.arange(100_000.0, device="vk"))
    trained, doubled = answers.get(timeout=300)
    worker.join()
    assert torch.equal(doubled, 2 * large) and torch.equal(trained.weight, private.weight - 1)

    rows = large[:12].view(6, 2)
    loader = DataLoader(TensorDataset(rows), 4, num_workers=1, multiprocessing_context="spawn", timeout=300)
    assert torch.equal(torch.cat([batch for (batch,) in loader]), rows)
