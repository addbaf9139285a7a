"""The host's time to queue a step, eagerly and replayed. Under `audit/on`, no device adds its own."""

import statistics
import sys
import time
from functools import partial

from torch_vk import vk
from torch_vk.bench.cases import SIZES, Work, c51_step
from torch_vk.bench.llama import Llama, LlamaShape

RUNS, MOST_RATIO = 50, 0.2


def c51_update() -> Work:
    work = c51_step("vk", SIZES["gpu"])
    assert isinstance(work, partial)
    for group in work.func.__self__.optimizer.param_groups:  # type: ignore[attr-defined]
        group["capturable"] = True
    return work


def llama_token() -> Work:
    shape = LlamaShape(layers=32, width=512, hidden=1024, key_heads=2, vocabulary=2000, context=512)
    return Llama(shape, "vk").next_logits


def seconds_to_queue(work: Work) -> float:
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
        vk.synchronize()
    return statistics.median(times)


def main() -> int:
    ratios = []
    for name, work in {"C51 update": c51_update(), "Llama token": llama_token()}.items():
        eager = seconds_to_queue(work)
        graph = vk.Graph()
        with vk.graph(graph):
            work()
        replayed = seconds_to_queue(graph.replay)
        ratios.append(replayed / eager)
        print(f"{name}: eager {1e3 * eager:.2f} ms, replayed {1e3 * replayed:.2f} ms, ratio {ratios[-1]:.2f}")
    return int(max(ratios) > MOST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
