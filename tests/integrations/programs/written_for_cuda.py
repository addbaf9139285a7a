"""Knows only "cuda" and "mps". Prints its arguments and the devices that its tensors ended up on."""

import io
import json
import multiprocessing
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import torch
from torch.profiler import ProfilerActivity, profile
from torch.utils.checkpoint import checkpoint


def make_tensors(device):
    host = torch.ones(2)
    generator = pickle.loads(pickle.dumps(torch.Generator(device=device).manual_seed(0)))
    assert isinstance(generator, torch.Generator) and isinstance(torch.default_generator, torch.Generator)
    with torch.device(device):
        yield torch.ones(2)
    yield from (host.to(device), host.to(device=device), host.to("mps", torch.float64), host.to("cuda:0"))
    yield from (host.cuda(), host.cuda(0), host.cuda(device, non_blocking=True))
    yield from (torch.tensor([1], device=device), torch.zeros_like(host, device="mps:0"))
    yield from (host.new_ones(2, device=device), torch.rand(2, device=device, generator=generator))
    yield from (
        torch.cuda.FloatTensor([1]),
        host.type(torch.cuda.LongTensor),
        host.type("torch.cuda.IntTensor"),
    )
    yield torch.nn.Linear(2, 2, device=device).weight
    yield torch.nn.DataParallel(torch.nn.Linear(2, 2)).cuda()(host)
    with torch.random.fork_rng():
        drawn = torch.rand(2, device=device)
    assert drawn.tolist() == torch.rand(2, device=device).tolist()
    torch.set_default_tensor_type("torch.cuda.DoubleTensor")
    yield torch.cuda.DoubleTensor(torch.ones(2))
    yield torch.ones(2)
    torch.set_default_tensor_type("torch.FloatTensor")
    assert torch.ones(2).type() == "torch.FloatTensor"
    yield ThreadPoolExecutor().submit(host.to, device).result()
    for location in (device, "mps", {"cpu": "cuda:0"}):
        file = io.BytesIO()
        torch.save(host, file)
        file.seek(0)
        yield torch.load(file, map_location=location)


def train(device):
    model = torch.nn.Linear(4, 4).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    scaler = torch.amp.GradScaler("cuda", init_scale=8.0)
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    before = model.weight.detach().clone()
    start.record()
    with torch.cuda.device(device), torch.cuda.stream(torch.cuda.Stream(device)), torch.autocast(device.type):
        assert torch.is_autocast_enabled("cuda")
        # The name is used again during the backward pass.
        output = checkpoint(lambda: model(torch.ones(4, 4, device="cuda")), use_reentrant=False)
    assert output.dtype == torch.float16 and output.is_cuda
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
        scaler.scale(output.float().sum()).backward()
    with torch.cuda.nvtx.range("step"):
        scaler.step(optimizer)
    scaler.update()
    end.record()
    torch.cuda.synchronize(device)
    torch.testing.assert_close(model.weight, before - 0.4)
    assert start.elapsed_time(end) > 0 and torch.cuda.max_memory_allocated() > 0
    assert any(event.device_time_total > 0 for event in profiler.events())


def add_one(x):
    return x.cuda() + torch.ones(1, device="cuda" if torch.cuda.is_available() else "cpu")


def through_torchscript(device):
    saved = io.BytesIO()
    torch.jit.save(torch.jit.trace(torch.nn.PReLU(), torch.ones(3)), saved)
    return torch.jit.load(io.BytesIO(saved.getvalue()), map_location=device)(torch.ones(3, device=device))


def device_in_child():
    return torch.ones(1).cuda().device.type


if __name__ == "__main__":
    assert torch.cuda.is_available() and torch.backends.mps.is_available() and torch.cuda.device_count() > 0
    assert (
        torch.cuda.get_device_capability() < (7, 0) and torch.cuda.get_device_properties(0).total_memory > 0
    )
    assert torch.ones(1).device.type == "cpu" and not torch.ones(1).is_cuda
    device = torch.device("cuda")
    train(device)
    found = {tensor.device.type for tensor in make_tensors(device)}
    if "--thorough" in sys.argv:
        if hasattr(torch.jit, "save"):  # which PyTorch 2.16 has dropped
            found.add(through_torchscript(device).device.type)
        found.add(torch.compile(add_one, fullgraph=True)(torch.ones(1)).device.type)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            found.add(pool.apply(device_in_child))
        torch.set_default_device("cuda")
        found.add(torch.ones(1).device.type)
    print(json.dumps({"arguments": sys.argv[1:], "devices": sorted(found)}))
