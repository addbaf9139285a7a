"""Checks that memory stays flat while training on changing shapes, and that cost grows with size alone."""

import argparse
import resource
import sys
import time
from collections.abc import Callable

import torch
from tqdm import trange

import torch_vk  # noqa: F401

MIB = 2**20
MOST_HOST_GROWTH = 16 * MIB
# Ten times the elements; sorting adds a logarithm, and the larger size leaves the processor's cache.
MOST_TIME_RATIO, MOST_MEMORY_RATIO = 25, 11

Forward = Callable[[torch.nn.Module, torch.Tensor], torch.Tensor]

OPERATORS: dict[str, Callable[[torch.Tensor, torch.Tensor], object]] = {
    "copy": lambda x, index: x[::2].contiguous(),
    "sum": lambda x, index: x.sum(),
    "sort": lambda x, index: x.sort(),
    "index_put": lambda x, index: x.index_put((index,), x, accumulate=True),
    "unique": lambda x, index: index.unique(),
}


def memory_in_use() -> tuple[int, int]:
    """The host's peak and the device's reservation."""
    torch.vk.synchronize()
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit, torch.vk.memory_reserved()


def captured(model: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
    """Makes a graph, replays it and drops it."""
    graph = torch.vk.Graph()
    with torch.no_grad(), torch.vk.graph(graph):
        target = model(x)
    graph.replay()
    return model(x) + target


# How a model meets its batch, and the share of the steps that each way gets.
FORWARDS: dict[str, tuple[Forward, float]] = {
    "eager": (lambda model, x: model(x), 1),
    "compiled": (torch.compile(lambda model, x: model(x), dynamic=True), 0.1),
    "captured": (captured, 0.1),
    "sparse": (lambda model, x: (x @ x.T).relu().to_sparse_csr() @ model(x) / len(x) ** 2, 0.1),
}


def memory_stays_flat(name: str, all_steps: int) -> bool:
    forward, share = FORWARDS[name]
    steps = int(all_steps * share)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 1)).to("vk")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in trange(steps, desc=name, unit="step", mininterval=5):
        if step == steps // 10:
            before = memory_in_use()
        x = torch.randn(1 + step * 7919 % 97, 4, dtype=torch.float64).to("vk").float()
        loss = torch.nn.functional.mse_loss(forward(model, x), x[:, :1])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 50 == 0:
            loss.item()
    host, device = (now - then for now, then in zip(memory_in_use(), before, strict=True))
    print(f"{name}: grew after warm-up by {host / MIB:.1f} MiB (host) and {device / MIB:.1f} MiB (device)")
    return host <= MOST_HOST_GROWTH and device <= 0


def cost(operator: Callable[[torch.Tensor, torch.Tensor], object], count: int) -> tuple[float, int]:
    """The best time of three, and the peak memory with the inputs."""
    torch.vk.reset_peak_memory_stats()
    x, index = torch.rand(count, device="vk"), torch.randint(count, (count,), device="vk")
    times = []
    for _ in range(3):
        torch.vk.synchronize()
        start = time.perf_counter()
        operator(x, index)
        torch.vk.synchronize()
        times.append(time.perf_counter() - start)
    return min(times), torch.vk.max_memory_allocated()


def scales_linearly(name: str, count: int) -> bool:
    small, large = cost(OPERATORS[name], count), cost(OPERATORS[name], 10 * count)
    slower, larger = large[0] / small[0], large[1] / small[1]
    print(
        f"{name}: ten times the elements take {slower:.1f} times the time and {larger:.1f} times the memory"
    )
    return slower <= MOST_TIME_RATIO and larger <= MOST_MEMORY_RATIO


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--elements", type=int, default=300_000, help="the smaller of the two sizes")
    arguments = parser.parse_args()
    verdicts = [
        *(memory_stays_flat(name, arguments.steps) for name in FORWARDS),
        *(scales_linearly(name, arguments.elements) for name in OPERATORS),
    ]
    print(f"{sum(verdicts)} passed, {verdicts.count(False)} failed")
    return not all(verdicts)


if __name__ == "__main__":
    sys.exit(main())
