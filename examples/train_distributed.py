"""Trains one network on several processes or machines, with DDP or FSDP2, and compares with training alone.

On one machine:
    torchrun --nproc-per-node=2 examples/train_distributed.py ddp
On each of two, with RANK 0 and 1, and the address of the first:
    torchrun --nnodes=2 --node-rank=RANK --master-addr=ADDRESS examples/train_distributed.py fsdp
"""

import argparse
import os
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import torch_vk  # noqa: F401

ROWS_PER_RANK = 16


def make_network() -> nn.Sequential:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1)).to("vk")


def distribute(network: nn.Sequential, method: str) -> nn.Module:
    if method == "ddp":
        return DistributedDataParallel(network)
    fully_shard(network[0])
    return fully_shard(network)


def train(network: nn.Module, inputs: torch.Tensor, steps: int, *, log: bool = False) -> None:
    optimizer = torch.optim.SGD(network.parameters(), lr=0.05, momentum=0.9)
    targets = inputs.sin().mean(dim=1, keepdim=True)
    for step in range(steps):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(network(inputs), targets)
        loss.backward()
        optimizer.step()
        if log and step % 10 == 0:
            print(f"rank {dist.get_rank()}, step {step}: loss {loss.item():.5f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("method", choices=["ddp", "fsdp"])
    parser.add_argument("--steps", type=int, default=30, help="how many steps to train")
    arguments = parser.parse_args()

    torch.vk.set_device(int(os.environ["LOCAL_RANK"]) % torch.vk.device_count())
    # A rank that dies closes its connections, which the others notice. A machine that vanishes does not.
    dist.init_process_group("gloo", timeout=timedelta(minutes=5))
    rank, ranks = dist.get_rank(), dist.get_world_size()

    torch.manual_seed(1)
    inputs = torch.randn(ranks * ROWS_PER_RANK, 8).to("vk")
    together, alone = distribute(make_network(), arguments.method), make_network()
    train(together, inputs.chunk(ranks)[rank], arguments.steps, log=True)
    train(alone, inputs, arguments.steps)

    with torch.no_grad():
        torch.testing.assert_close(together(inputs), alone(inputs))
    print(f"rank {rank} agrees with one process. CPU fallbacks: {torch.vk.cpu_fallbacks() or 'none'}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
