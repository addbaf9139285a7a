"""Runs entries in a child process, so that a crash or a hang costs only one."""

import collections
import multiprocessing
import os

import torch

import torch_vk
from conformance.entries import run_entry

PATIENCE_SECONDS = 600


def work(pairs, samples, as_if_large, compiled, connection):
    os.environ["TORCH_VK_FALLBACK"] = "silent"
    torch.set_num_threads(1)
    torch.compiler.config.force_disable_caches = True  # no graph comes twice
    if as_if_large:
        os.environ["TORCH_VK_PLAN"] = "gpu"
    torch_vk._C.set_test_settings(as_if_large=as_if_large)
    for name, dtype in pairs:
        connection.send(run_entry(name, getattr(torch, dtype), samples, compiled))


def outcomes(pairs, samples, as_if_large, compiled):
    """Runs the pairs in a child process, and in a new one after each crash."""
    pending = collections.deque(pairs)
    while pending:
        receiver, sender = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("spawn").Process(
            target=work, args=(list(pending), samples, as_if_large, compiled, sender)
        )
        child.start()
        sender.close()
        try:
            while pending and receiver.poll(PATIENCE_SECONDS):
                outcome = receiver.recv()
                yield pending.popleft(), outcome
        except EOFError:
            pass
        child.kill()
        child.join()
        if pending:
            yield pending.popleft(), ("failed", f"crashed or hung (exit code {child.exitcode})")
