"""Runs workloads on a stand-in driver, in a process of its own, while the layer logs their launches."""

import gc
import importlib
import json
import os
import shutil
import subprocess
import sys
import traceback
from pathlib import Path

import torch

from audit.gauges import ON
from audit.models import beside_ggml
from audit.models.workloads import WORKLOADS, Workload


def record(library: str, gpu: str, folder: Path, names: list[str]) -> None:
    """`library` is "torch_vk" or "ggml". `folder` is emptied, and receives the log and the kernels."""
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "isa").mkdir(parents=True)
    (folder / "log").touch()
    settings = {
        "DRY_RUN_FOLDER": str(folder),
        "DRY_RUN_ARGUMENTS": "1",
        "TORCH_VK_DUMP": str(folder / "glsl"),
        "TORCH_VK_FALLBACK": "error",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",  # starting a process would close the stand-in device
    }
    command = [str(ON), gpu, sys.executable, "-W", "ignore", "-m", __name__, library, *names]
    subprocess.run(command, env=os.environ | settings)


def _note(**facts: object) -> None:
    with Path(os.environ["DRY_RUN_FOLDER"], "log").open("a") as log:
        print(json.dumps(facts), file=log)


def _run(workload: Workload) -> None:
    vk = importlib.import_module("torch_vk").vk  # only here, so that ggml has Vulkan to itself
    torch.compiler.reset()
    gc.collect()
    vk.empty_cache()
    work, ideal = workload.prepare()
    for _ in range(3):  # the last run counts
        vk.reset_peak_memory_stats()
        _note(event="begin")
        result = work()  # held, because the work for a dropped result may be skipped
        vk.synchronize()
        del result
    facts = {"name": workload.name, "ideal": ideal.seconds, "multiply_adds": ideal.multiply_adds}
    _note(event="end", facts=facts | {"megabytes": vk.max_memory_allocated() >> 20})


def _run_ggml(name: str) -> None:
    work = beside_ggml.THEIRS[name]()
    for _ in range(2):
        _note(event="begin")
        work()
    _note(event="end", facts={"name": name})


def main(library: str, *names: str) -> None:
    workloads = {it.name: it for it in WORKLOADS + beside_ggml.OURS}
    workloads |= {it.name: it for it in map(Workload.in_eager_mode, WORKLOADS)}
    for name in names:
        try:
            _run_ggml(name) if library == "ggml" else _run(workloads[name])
        except RuntimeError:
            traceback.print_exc()


if __name__ == "__main__":
    main(*sys.argv[1:])
