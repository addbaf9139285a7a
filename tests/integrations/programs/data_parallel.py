"""Runs as each of two ranks under torchrun. The arguments are where they meet, and optionally the backend."""

import copy
import os
import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import torch_vk  # noqa: F401


def of_rank(rank, device="cpu"):
    return (torch.arange(4, dtype=torch.float64) + 10 * rank).to(device)


def expect(actual, expected):
    assert actual.is_vk
    torch.testing.assert_close(actual.cpu(), expected, rtol=1e-12, atol=1e-13)


def collectives(rank):
    total, both = of_rank(0) + of_rank(1), torch.stack([of_rank(0), of_rank(1)])

    dist.all_reduce(x := of_rank(rank, "vk"))
    expect(x, total)
    dist.all_reduce((x := of_rank(rank, "vk"))[::2], dist.ReduceOp.MAX, async_op=True).wait()
    expect(x, torch.where(torch.arange(4) % 2 == 0, of_rank(1), of_rank(rank)))
    expect(dist.all_reduce(of_rank(rank, "vk"), async_op=True).get_future().wait()[0], total)
    dist.broadcast(x := of_rank(rank, "vk"), src=1)
    expect(x, of_rank(1))

    dist.all_gather(list(x := torch.empty_like(both, device="vk")), of_rank(rank, "vk"))
    expect(x, both)
    dist.all_gather_into_tensor(x := torch.empty(8, dtype=torch.float64, device="vk"), of_rank(rank, "vk"))
    expect(x, both.flatten())
    dist.reduce_scatter(
        x := torch.empty(2, dtype=torch.float64, device="vk"), list(of_rank(rank, "vk").chunk(2))
    )
    expect(x, total.chunk(2)[rank])
    dist.reduce_scatter_tensor(x := torch.empty_like(x), of_rank(rank, "vk"))
    expect(x, total.chunk(2)[rank])
    dist.all_to_all_single(x := torch.empty_like(total, device="vk"), of_rank(rank, "vk"))
    expect(x, both.chunk(2, dim=1)[rank].flatten())

    # Both send first, which would never end if sending waited.
    sending = dist.isend(of_rank(rank, "vk"), 1 - rank)
    assert dist.recv(x) == 1 - rank
    sending.wait()
    expect(x, of_rank(1 - rank))

    dist.all_reduce(on_cpu := of_rank(rank))
    assert torch.equal(on_cpu, total)
    dist.all_gather_object(ranks := [None, None], rank)
    assert ranks == [0, 1]
    dist.barrier()
    dist.barrier(device_ids=[0])


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in batches:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    return model.parameters()


def data_parallel(rank, **options):
    torch.manual_seed(0)
    alone = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)).double()
    batches = torch.randn(3, 8, 4, dtype=torch.float64)
    replica = copy.deepcopy(alone).to("vk")
    replica[0].weight.data.add_(rank)  # rank 0's weights must win
    shared = train(DistributedDataParallel(replica, **options), batches.chunk(2, dim=1)[rank].to("vk"))
    for actual, expected in zip(shared, train(alone, batches), strict=True):
        expect(actual, expected)


def synchronized_batch_norm(rank):
    torch.manual_seed(0)
    alone = torch.nn.BatchNorm1d(3).double()
    torch.nn.init.normal_(alone.weight)
    shared = torch.nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(alone).to("vk"))
    whole, upstream = torch.randn(2, 7, 3, 5, dtype=torch.float64)
    mine = slice(2, None) if rank else slice(2)  # the ranks' shares differ in size
    part = whole[mine].to("vk").requires_grad_()
    (actual := shared(part)).backward(upstream[mine].to("vk"))
    (expected := alone(whole.requires_grad_())).backward(upstream)
    expect(actual, expected[mine])
    expect(part.grad, whole.grad[mine])
    for name in ("weight", "bias"):
        dist.all_reduce(gradient := getattr(shared, name).grad)
        expect(gradient, getattr(alone, name).grad)
    expect(shared.running_mean, alone.running_mean)
    expect(shared.running_var, alone.running_var)


dist.init_process_group(*sys.argv[2:], init_method=sys.argv[1], rank=int(os.environ["RANK"]), world_size=2)
collectives(dist.get_rank())
data_parallel(dist.get_rank())
data_parallel(dist.get_rank(), device_ids=[0], find_unused_parameters=True, gradient_as_bucket_view=True)
if "gloo" in sys.argv:  # once is enough, as it compiles many kernels
    synchronized_batch_norm(dist.get_rank())
assert not torch.vk.cpu_fallbacks()
print(f"rank {dist.get_rank()} agrees")
dist.destroy_process_group()
