"""Never names a device. The arguments are the parts to run, and `--without-import` to compare."""

import multiprocessing
import sys
import tempfile

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

IMPORTED = "--without-import" not in sys.argv
if IMPORTED:
    import torch_vk  # noqa: F401


def train(model):
    optimizer = torch.optim.AdamW(model.parameters())
    for batch in DataLoader(torch.ones(4, 4), batch_size=2, pin_memory=True):
        with torch.random.fork_rng(), torch.autocast("cpu"):
            loss = nn.functional.mse_loss(checkpoint(model, batch, use_reentrant=False).float(), batch)
        loss.backward()
        optimizer.step()


def everyday():
    import torch.utils.benchmark
    from torch.nn.attention.flex_attention import create_mask

    train(nn.DataParallel(nn.Linear(4, 4)))
    assert create_mask(lambda b, h, q, k: q >= k, 1, 1, 4, 4).is_cpu
    torch.utils.benchmark.Timer("pass").timeit(1)
    with torch.profiler.profile():
        torch.ones(2).sum()
    with torch._subclasses.FakeTensorMode():
        assert torch.ones(2, device="cuda").is_cuda


def in_fork(function):
    context = multiprocessing.get_context("fork")
    child = context.Process(target=function)
    child.start()
    child.join()
    assert child.exitcode == 0


def forks():
    def without_gradients():
        torch.manual_seed(0)
        loader = DataLoader(torch.ones(2, 2), num_workers=1, pin_memory=True, timeout=60)
        assert len(list(loader)) == 2

    def backward_names_the_remedy():
        try:
            torch.ones(1, requires_grad=True).sum().backward()
        except RuntimeError as error:
            assert "torch_vk" in str(error) and "'spawn'" in str(error)

    torch.ones(1, requires_grad=True).sum().backward()
    in_fork(without_gradients)
    in_fork(backward_names_the_remedy)


def compiling():
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    train(torch.compile(nn.Linear(4, 4), backend="aot_eager"))
    torch.export.export(nn.LSTMCell(2, 2), (torch.ones(1, 2),)).run_decompositions()
    x = torch.ones(1, 1, 4, 8)
    on_cpu = {} if IMPORTED else {"device": "cpu"}  # a CUDA build would choose CUDA, even without a GPU
    flex_attention(x, x, x, block_mask=create_block_mask(lambda b, h, q, k: q >= k, 1, 1, 4, 4, **on_cpu))


def distributed():
    import torch.distributed as dist
    import torch.distributed.checkpoint as dcp
    from torch.distributed.fsdp import fully_shard

    with tempfile.TemporaryDirectory() as folder:
        dist.init_process_group("gloo", init_method=f"file://{folder}/ranks", rank=0, world_size=1)
        train(nn.parallel.DistributedDataParallel(nn.Linear(4, 4)))
        mesh = None if IMPORTED else dist.init_device_mesh("cpu", (1,))  # as above
        sharded = fully_shard(nn.Linear(4, 4), mesh=mesh)
        nn.functional.mse_loss(sharded(torch.ones(2, 4)), torch.ones(2, 4)).backward()
        dist.barrier()
        dcp.save(sharded.state_dict(), checkpoint_id=f"{folder}/first")
        dcp.async_save(sharded.state_dict(), checkpoint_id=f"{folder}/second").result()
        dcp.load(sharded.state_dict(), checkpoint_id=f"{folder}/second")
        dist.destroy_process_group()


for part in sys.argv[1:]:
    if not part.startswith("--"):
        globals()[part]()
        assert not IMPORTED or part == "distributed" or not torch.vk.is_initialized(), part
