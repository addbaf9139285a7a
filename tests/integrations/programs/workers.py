"""Hands tensors and modules to spawned processes, which write to them."""

import contextlib

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import torch_vk  # noqa: F401


def writing():
    """A write reaches the other process, or else it raises."""
    shares = torch.ones(1, device="vk").share_memory_().is_shared()
    return contextlib.nullcontext() if shares else pytest.raises(RuntimeError, match="clone")


def work(model, questions, answers, filled, seen):
    model(torch.ones(2, device="vk")).sum().backward()
    with writing():
        torch.optim.SGD(model.parameters(), lr=1).step()
    question = questions.get()
    doubled = question * 2
    with writing():
        question[1:].fill_(7)
    filled.set()  # with no wait for the device
    seen.wait()
    answers.put(doubled)  # and ends at once


if __name__ == "__main__":
    context = torch.multiprocessing.get_context("spawn")
    questions, answers, filled, seen = context.Queue(), context.Queue(), context.Event(), context.Event()
    model = torch.nn.Linear(2, 2).to("vk").share_memory()
    before = model.weight.clone()
    worker = context.Process(target=work, args=(model, questions, answers, filled, seen), daemon=True)
    worker.start()
    counted = torch.arange(100_000.0, device="vk")
    questions.put(question := counted.clone())
    assert filled.wait(300)
    if question.is_shared():
        assert torch.equal(model.weight, before - 1) and question.unique().tolist() == [0, 7]
    seen.set()
    doubled = answers.get(timeout=300)
    worker.join()
    assert worker.exitcode == 0 and torch.equal(doubled, 2 * counted)

    rows = counted[:12].view(6, 2).clone()
    loader = DataLoader(TensorDataset(rows), 4, num_workers=1, multiprocessing_context="spawn", timeout=300)
    assert torch.equal(torch.cat([batch.add_(1) for (batch,) in loader]), rows + 1)
